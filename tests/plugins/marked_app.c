// A C program with a runtime of its own, which halves the sums of pairs. usage: PROGRAM FILE [INPUT_GAIN [WEIGHT]]
#include <stdio.h>
#include <stdlib.h>

#include "twinrun_mark.h"

int main(int argc, char** argv) {
  float input[8] = {0};
  float output[4];
  FILE* file = fopen(argv[1], "rb");
  if (file == NULL || fread(input, sizeof input, 1, file) != 1) return 1;
  fclose(file);
  for (int i = 0; i < 8; ++i) input[i] *= argc > 2 ? strtof(argv[2], NULL) : 1;
  TWINRUN_INPUT("x", input, "float32", 1, 8);
  for (size_t i = 0; i < 4; ++i) output[i] = (input[2 * i] + input[2 * i + 1]) * (argc > 3 ? strtof(argv[3], NULL) : 0.5F);
  TWINRUN_OUTPUT("y", output, "float32", 1, 4);
  for (int i = 0; i < 4; ++i) printf("%.6f\n", output[i]);
  return 0;
}
