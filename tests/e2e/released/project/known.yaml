version: 1
backends:
  ort:
    wrong: {stage: compare, how: mismatch, reason: Its slope is wrong.}
  basic:
    "skipped_*": {skip: Not needed.}
    skipped_not: pass
