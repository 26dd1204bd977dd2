// Makes a convolution a dense layer, whose rows are the patches of images [B, H, W, C].
#pragma once
#include "product.h"

struct Patches {
  Index stride, kernel, height, width, channels;  // A stride of 0 says that there are no images.

  Index across() const { return (width - kernel) / stride + 1; }
  Index per_image() const { return stride ? ((height - kernel) / stride + 1) * across() : 1; }
  Index image_size() const { return height * width * channels; }

  // Calls each(line of a patch, the same line in its image, length), for the patches from `row` on.
  template <class Work> void lines(Matrix patches, Index row, float* images, const Work& each) const {
    const Index length = kernel * channels, count = per_image(), columns = across();
    for (Index i = 0; i < patches.rows; i++) {
      Index place = (row + i) % count, y = place / columns * stride, x = place % columns * stride;
      float* corner = images + (row + i) / count * image_size() + (y * width + x) * channels;
      for (Index line = 0; line < kernel; line++)
        each(patches.at(i, line * length), corner + line * width * channels, length);
    }
  }

  Matrix gathered(float* room, Index row, Index rows, float* images) const {
    Matrix patches = dense(room, rows, kernel * kernel * channels);
    lines(patches, row, images, [](float* to, float* from, Index n) { memcpy(to, from, 4 * n); });
    return patches;
  }

  void add_into(float* images, Matrix patches, Index row) const {
    lines(patches, row, images, [](float* __restrict from, float* __restrict to, Index n) {
      for (Index i = 0; i < n; i++) to[i] += from[i];
    });
  }
};
