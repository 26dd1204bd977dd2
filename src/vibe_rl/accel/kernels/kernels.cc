// A whole network's forward and backward pass, Adam's step and random bits. Each has a Python file
// beside this one, which calls it.
#include "call.h"
#include "patches.h"
#include "threads.h"

enum Activation : int64_t { NONE, RELU, TANH };

// A batch is cut into `parts` by its shape alone, and a part into blocks that stay in the cache.
struct Network {
  Index layers, parts, block;
  Activation hidden, last;
  Index wants_input, wants_weights;  // Which gradients the backward pass gives.
  Patches patches;  // If the network is one convolution. Its last result is then room for them.

  Activation activation(Index layer) const { return layer + 1 < layers ? hidden : last; }

  Index first_row(Index rows, Index part) const {  // No image is split between two parts.
    return rows / patches.per_image() * part / parts * patches.per_image();
  }

  Matrix input(Call call, Matrix x, Index part, Index row, Index rows) const {
    if (!patches.stride) return x.band(row, rows);
    return patches.gathered(call.result(call.results() - 1).at(part, 0), row, rows, x.data);
  }

  template <class Work> void blocks(Index rows, Index part, const Work& work) const {
    Index begin = first_row(rows, part), end = first_row(rows, part + 1);
    for (Index row = begin; row < end; row += block) work(row, least(block, end - row), row == begin);
  }
};

// The rational function of accel/tanh.py. Both comparisons let a NaN through.
inline float rational_tanh(float x) {
  x = x > 8.f ? 8.f : x;
  x = x < -8.f ? -8.f : x;
  float s = x * x;
  float p = (((1.52924474e-08f * s + 2.19391148e-05f) * s + 3.57431276e-03f) * s + 0.134467948f);
  float q = (((8.54768895e-07f * s + 3.41571768e-04f) * s + 2.61748017e-02f) * s + 0.467801242f);
  return x * (p * s + 1.f) / (q * s + 1.f);
}

// Relu adds zero to what it keeps, here and below. Or the compiler would store only what changes,
// under a mask, and AMD's cores are very slow at that with AVX2.
void activate(Activation kind, float* y, Index size) {
  if (kind == RELU)
    for (Index i = 0; i < size; i++) y[i] = y[i] < 0.f ? 0.f : y[i] + 0.f;
  if (kind == TANH)
    for (Index i = 0; i < size; i++) y[i] = rational_tanh(y[i]);
}

// Takes a gradient from after the activation whose outputs are `y`, to before it.
void through(Activation kind, const float* __restrict y, float* __restrict delta, Index size) {
  if (kind == RELU)
    for (Index i = 0; i < size; i++) {
      float after = delta[i] + 0.f;
      delta[i] = y[i] > 0.f ? after : 0.f;
    }
  if (kind == TANH)
    for (Index i = 0; i < size; i++) delta[i] *= 1.f - y[i] * y[i];
}

// Arguments: x, and each layer's weight and bias. Results: each layer's outputs. One that has fewer
// rows than the last is only a workspace, with a block for each part.
void forward(Call call) {
  auto net = call.options<Network>();
  Index batch = call.result(net.layers - 1).rows;
  crew.share(net.parts, [&](Index part) {
    net.blocks(batch, part, [&](Index row, Index rows, bool) {
      Matrix in = net.input(call, call.arg(0), part, row, rows);
      for (Index layer = 0; layer < net.layers; layer++) {
        Matrix bias = call.arg(2 + 2 * layer), out = call.result(layer);
        out = out.band(out.rows == batch ? row : part * net.block, rows);
        product(in, call.arg(1 + 2 * layer), {bias.data, rows, bias.cols, 0, 1}, out);
        activate(net.activation(layer), out.data, rows * out.cols);
        in = out;
      }
    });
  });
}

// Arguments: the output's gradient, x, and each layer's weight and outputs. Results: a workspace of
// two blocks for each part, room for the sums of all parts but the first, x's gradient, and each
// layer's two gradients.
void backward(Call call) {
  auto net = call.options<Network>();
  Matrix workspace = call.result(0), spare = call.result(1), by_input = call.result(2);
  Index batch = call.arg(0).rows;
  // Where a part sums gradient `i`, which lies `offset` floats before the end of its room.
  auto sums = [&](Index part, Index i, Index offset) {
    Matrix own = call.result(3 + i);
    return part ? dense(spare.at(part - 1, spare.cols - offset), own.rows, own.cols) : own;
  };
  if (net.patches.stride) memset(by_input.data, 0, 4 * by_input.size());
  crew.share(net.parts, [&](Index part) {
    net.blocks(batch, part, [&](Index row, Index rows, bool first) {
      Matrix delta = call.arg(0).band(row, rows);
      for (Index layer = net.layers - 1, offset = 0; layer >= 0; layer--) {
        Matrix in = net.input(call, call.arg(1 + 2 * layer), part, row, rows);
        Matrix weight = call.arg(2 + 2 * layer);
        if (Activation kind = net.activation(layer)) {
          float* own = workspace.at(2 * part + layer % 2, 0);
          if (delta.data != own) delta.data = (float*)memcpy(own, delta.data, 4 * rows * delta.cols);
          through(kind, call.arg(3 + 2 * layer).at(row, 0), own, rows * delta.cols);
        }
        if (net.wants_weights) {
          float one = 1.f;
          Matrix bias = sums(part, 2 * layer + 1, offset += weight.cols);
          product({&one, 1, rows, 0, 0}, delta, first ? Matrix{} : bias, bias);
          Matrix total = sums(part, 2 * layer, offset += weight.size());
          product(in.transposed(), delta, first ? Matrix{} : total, total);
        }
        if (!layer && !net.wants_input) break;
        Matrix below = layer ? dense(workspace.at(2 * part + (layer - 1) % 2, 0), rows, in.cols)
                       : net.patches.stride ? in : by_input.band(row, rows);
        product(delta, weight.transposed(), {}, below);
        if (net.patches.stride) net.patches.add_into(by_input.data, below, row);
        delta = below;
      }
    });
  });
  if (net.parts == 1 || !net.wants_weights) return;
  crew.share(net.parts, [&](Index slice) {
    for (Index i = 2 * net.layers - 1, offset = 0; i >= 0; i--) {
      Matrix total = call.result(3 + i);
      Index begin = total.size() * slice / net.parts, end = total.size() * (slice + 1) / net.parts;
      offset += total.size();
      for (Index part = 1; part < net.parts; part++) {
        const float* more = sums(part, i, offset).data;
        for (Index j = begin; j < end; j++) total.data[j] += more[j];
      }
    }
  });
}

float squared_norm(const float* x, Index size) {
  float sums[64] = {}, total = 0.f;
  Index i = 0;
  for (; i + 64 <= size; i += 64)
    for (int j = 0; j < 64; j++) sums[j] += x[i + j] * x[i + j];
  for (; i < size; i++) total += x[i] * x[i];
  for (int half = 32; half; half /= 2)
    for (int j = 0; j < half; j++) sums[j] += sums[j + half];
  return total + sums[0];
}

struct Adam {
  Index arrays, moments, clips, parts;  // There are as many moments as arrays, or one flat one.
};

// Arguments: lr, eps, the largest norm, the two kinds of weight decay, b1, 1 - b1, and the gradients.
// Then what it changes in place, and so also its results: the count, the weights and the two moments.
void adam(Call call) {
  auto [arrays, moments, clips, parts] = call.options<Adam>();
  auto size = [&](Index i) { return call.arg(7 + i).size(); };
  float scale = 1.f, limit = *call.arg(2).data, squares = 0.f;
  for (Index i = 0; i < arrays && clips; i++) squares += squared_norm(call.arg(7 + i).data, size(i));
  if (float norm = __builtin_sqrtf(squares); clips && !(norm <= limit)) scale = limit / norm;

  int32_t& count = *(int32_t*)call.result(0).data;
  count += count < INT32_MAX;
  const float first = 1 / (1 - __builtin_pow(*call.arg(5).data, count));
  const float second = 1 / (1 - __builtin_pow(0.999, count));
  crew.share(parts, [&](Index part) {
    const float lr = *call.arg(0).data, eps = *call.arg(1).data, clip = scale;
    const float coupled = *call.arg(3).data, decoupled = *call.arg(4).data;
    const float kept = *call.arg(5).data, taken = *call.arg(6).data;
    for (Index i = 0, offset = 0; i < arrays; offset += moments == 1 ? size(i) : 0, i++) {
      Index own = moments == 1 ? 0 : i, end = size(i) * (part + 1) / parts;
      const float* __restrict grad = call.arg(7 + i).data;
      float* __restrict weight = call.result(1 + i).data;
      float* __restrict mean = call.result(1 + arrays + own).data + offset;
      float* __restrict square = call.result(1 + arrays + moments + own).data + offset;
      for (Index j = size(i) * part / parts; j < end; j++) {
        float g = clip * grad[j] + coupled * weight[j];
        float m = mean[j] = taken * g + kept * mean[j];
        float v = square[j] = 0.001f * (g * g) + 0.999f * square[j];
        weight[j] -= lr * (first * m / (__builtin_sqrtf(second * v) + eps) + decoupled * weight[j]);
      }
    }
  });
}

// Arguments: the key's two words and the counter's, each one number or an array like the results.
void threefry(Call call) {
  typedef uint32_t Words __attribute__((vector_size(4 * LANES)));
  constexpr int ROTATIONS[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};
  Index size = call.result(0).size();
  Matrix args[4] = {call.arg(0), call.arg(1), call.arg(2), call.arg(3)};
  Matrix results[2] = {call.result(0), call.result(1)};
  for (Index at = 0; at < size; at += LANES) {
    Words in[4] = {};
    Index bytes = 4 * least(LANES, size - at);
    for (int i = 0; i < 4; i++)
      if (args[i].size() == 1) in[i] += *(uint32_t*)args[i].data;
      else memcpy(&in[i], args[i].data + at, bytes);
    Words key[3] = {in[0], in[1], in[0] ^ in[1] ^ 0x1BD11BDA}, x = in[2] + key[0], y = in[3] + key[1];
#pragma GCC unroll 5
    for (int round = 1; round <= 5; round++) {
      for (int bits : ROTATIONS[(round - 1) % 2]) x += y, y = (y << bits | y >> (32 - bits)) ^ x;
      x += key[round % 3], y += key[(round + 1) % 3] + round;
    }
    memcpy(results[0].data + at, &x, bytes);
    memcpy(results[1].data + at, &y, bytes);
  }
}

KERNEL(threefry)
KERNEL(forward)
KERNEL(backward)
KERNEL(adam)

EXPORT void vibe_rl_use_threads(int count) { crew.threads = count; }

// How many of the instruction sets in build.py, after the portable one, this machine can run.
// Zig's runtime library does not fill in what __builtin_cpu_supports reads.
#if defined(__x86_64__)
#include <cpuid.h>
EXPORT int vibe_rl_level() {
  unsigned a, b, c, d, saved;  // `saved` names the registers that the system keeps for a thread.
  if (!__get_cpuid(1, &a, &b, &c, &d) || !(c & bit_OSXSAVE) || !(c & bit_FMA)) return 0;
  asm volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
  if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || !(b & bit_AVX2) || (~saved & 0x06)) return 0;
  return b & bit_AVX512F && !(~saved & 0xe0) ? 2 : 1;
}
#else
EXPORT int vibe_rl_level() { return 0; }
#endif
