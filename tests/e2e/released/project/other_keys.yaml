# The keys that the other configurations here do not use. Together they describe no real dataset.
version: 1
preset: tsm
model: net.onnx
data: absent
split: split.txt
calib: calib
ignore_label: 255
fill: {mask: 1}
average: prob
preprocess:
  - resize: {fit: [8, 8], library: opencv, filter: area}
  - resize: {size: 8, library: opencv}
  - letterbox: 8
  - pad: {multiple: 4}
  - center_crop: {fraction: 0.9, library: mmaction2}
  - three_crop: 4
frames: {mode: clips, clip_len: 1, frame_interval: 1, num_clips: 2, twice_sample: true, out_of_bound_opt: loop,
  sample_range: 4, num_sample_positions: 2, pattern: "{:03}.png", start_index: 0, with_offset: false}
pillars: {size: 0.5, range: [0, 0, -1, 8, 8, 1], max_pillars: 9, max_points: 4, point_fields: 4, features: 9,
  camera_view_only: false, camera_size: [375, 1242]}
decode: {kind: boxes, scores: scores, labels: labels, box_format: yxyx, normalized: true, score_threshold: 0.1,
  nms_iou: 0.5, max_boxes: 9, across_classes: true, multi_label: false, clip: true, class_ids: dataset, first_class: 1,
  anchors: [[3.9, 1.6, 1.5, -1.8]]}
