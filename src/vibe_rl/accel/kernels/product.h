// The matrix product under every layer. The compiler's flags choose the instruction set.
//
// The order of each sum follows from the shapes alone, so no thread changes a bit. In a forward
// pass, a row's bits do not depend on the rest of the batch either.
#pragma once
#include <stdint.h>
#include <string.h>

using Index = int64_t;

// The floats in a register, and the registers across a tile. A tile must fit the register file.
#if defined(__AVX512F__)
constexpr int LANES = 16, ACROSS = 4;
#elif defined(__AVX2__)
constexpr int LANES = 8, ACROSS = 2;
#elif defined(__aarch64__)
constexpr int LANES = 4, ACROSS = 4;
#else
constexpr int LANES = 4, ACROSS = 2;
#endif
constexpr Index DEPTH = 128;  // Of a panel of the right side, so that it stays in the first cache.

template <int N> struct Floats {
  typedef float Vector __attribute__((vector_size(4 * N), aligned(4), may_alias));
};
template <int N> using Vector = typename Floats<N>::Vector;

inline Index least(Index a, Index b) { return a < b ? a : b; }

// A view. `down` and `right` are the steps to the next row and column.
struct Matrix {
  float* data;
  Index rows, cols, down, right;

  Index size() const { return rows * cols; }
  float* at(Index row, Index col) const { return data + row * down + col * right; }
  Matrix band(Index row, Index count) const { return {at(row, 0), count, cols, down, right}; }
  Matrix transposed() const { return {data, cols, rows, right, down}; }
};

inline Matrix dense(float* data, Index rows, Index cols) { return {data, rows, cols, cols, 1}; }

// Copies `from` into `to`, which has contiguous rows. So has `from`, or else its transpose.
inline void copy(Matrix from, Matrix to) {
  if (from.right == 1) {
    for (Index i = 0; i < to.rows; i++) memcpy(to.at(i, 0), from.at(i, 0), 4 * to.cols);
    return;
  }
  Index rows = to.rows / 4 * 4, cols = to.cols / 4 * 4;
  for (Index j = 0; j < cols; j += 4)
    for (Index i = 0; i < rows; i += 4) {
      Vector<4> v[4];
      for (int k = 0; k < 4; k++) v[k] = *(Vector<4>*)from.at(i, j + k);
      for (int k = 0; k < 4; k++)
        *(Vector<4>*)to.at(i + k, j) = Vector<4>{v[0][k], v[1][k], v[2][k], v[3][k]};
    }
  for (Index i = cols < to.cols ? 0 : rows; i < to.rows; i++)
    for (Index j = i < rows ? cols : 0; j < to.cols; j++) *to.at(i, j) = *from.at(i, j);
}

// c = start + a b, for ROWS rows from `row` on, and WIDE vectors of N floats. It stays in registers.
template <int ROWS, int WIDE, int N>
inline void tile(Matrix a, Matrix b, Matrix start, Matrix c, Index row) {
  Vector<N> sums[ROWS][WIDE];
#pragma GCC unroll 16
  for (int i = 0; i < ROWS; i++)
    for (int j = 0; j < WIDE; j++)
      sums[i][j] = start.data ? ((Vector<N>*)start.at(row + i, 0))[j] : Vector<N>{};
  const float *left = a.at(row, 0), *top = b.data;
  for (Index k = 0; k < a.cols; k++, left += a.right, top += b.down) {
#pragma GCC unroll 16
    for (int i = 0; i < ROWS; i++)
      for (int j = 0; j < WIDE; j++) sums[i][j] += left[i * a.down] * ((Vector<N>*)top)[j];
  }
#pragma GCC unroll 16
  for (int i = 0; i < ROWS; i++)
    for (int j = 0; j < WIDE; j++) ((Vector<N>*)c.at(row + i, 0))[j] = sums[i][j];
}

// The columns from `col` on, in panels of WIDE vectors of N floats, and the rest in narrower ones.
template <int WIDE, int N>
void panels(Matrix a, Matrix b, Matrix start, Matrix c, Index col) {
  constexpr int WIDTH = WIDE * N, TALL = WIDE == 1 || 2 * WIDE == ACROSS ? 8 : 6;
  alignas(64) float packed[DEPTH * WIDTH];
  for (; col + WIDTH <= c.cols; col += WIDTH) {
    Matrix out = {c.at(0, col), c.rows, WIDTH, c.down, 1};
    Matrix first = {start.data ? start.at(0, col) : nullptr, c.rows, WIDTH, start.down, 1};
    for (Index k = 0; k < a.cols; k += DEPTH, first = out) {
      Index depth = least(DEPTH, a.cols - k), row = 0;
      Matrix left = {a.at(0, k), a.rows, depth, a.down, a.right};
      Matrix top = {b.at(k, col), depth, WIDTH, b.down, b.right};
      // Rows that are far apart evict each other from the cache.
      if (top.right != 1 || (top.down > 64 && c.rows > 4 * TALL)) {
        copy(top, dense(packed, depth, WIDTH));
        top = dense(packed, depth, WIDTH);
      }
      for (; row + TALL <= c.rows; row += TALL) tile<TALL, WIDE, N>(left, top, first, out, row);
      for (; row + 4 <= c.rows; row += 4) tile<4, WIDE, N>(left, top, first, out, row);
      for (; row + 2 <= c.rows; row += 2) tile<2, WIDE, N>(left, top, first, out, row);
      if (row < c.rows) tile<1, WIDE, N>(left, top, first, out, row);
    }
  }
  if constexpr (WIDTH > 1)
    if (col < c.cols) panels<(WIDE + 1) / 2, WIDE == 1 ? N / 2 : N>(a, b, start, c, col);
}

template <int N> float sum_of(Vector<N> x) {
  if constexpr (N == 1) return x[0];
  else return sum_of<N / 2>(((Vector<N / 2>*)&x)[0] + ((Vector<N / 2>*)&x)[1]);
}

// For a result too narrow to fill a vector, and a left side with contiguous rows.
inline void by_dot_products(Matrix a, Matrix b, Matrix start, Matrix c) {
  constexpr Index LENGTH = 1024;
  alignas(64) float column[LENGTH];
  for (Index k = 0; k < a.cols; k += LENGTH, start = c)
    for (Index j = 0, depth = least(LENGTH, a.cols - k); j < c.cols; j++) {
      for (Index at = 0; at < depth; at++) column[at] = *b.at(k + at, j);
      for (Index i = 0, at; i < c.rows; i++) {
        const float* row = a.at(i, k);
        Vector<LANES> sums = {};
        for (at = 0; at + LANES <= depth; at += LANES)
          sums += *(Vector<LANES>*)(row + at) * *(Vector<LANES>*)(column + at);
        float total = sum_of<LANES>(sums);
        for (; at < depth; at++) total += row[at] * column[at];
        *c.at(i, j) = start.data ? *start.at(i, j) + total : total;
      }
    }
}

// For such a result and a left side with contiguous columns. The result's transpose is wide.
inline void by_transposing(Matrix a, Matrix b, Matrix start, Matrix c) {
  constexpr Index LENGTH = 256;
  alignas(64) float room[LANES * LENGTH];
  for (Index row = 0; row < c.rows; row += LENGTH) {
    Matrix wide = dense(room, c.cols, least(LENGTH, c.rows - row));
    panels<ACROSS, LANES>(b.transposed(), a.band(row, wide.cols).transposed(), {}, wide, 0);
    for (Index j = 0; j < c.cols; j++)
      for (Index i = 0; i < wide.cols; i++)
        *c.at(row + i, j) = *wide.at(j, i) + (start.data ? *start.at(row + i, j) : 0.f);
  }
}

// c = start + a b. `start` may be c itself, a bias whose `down` is 0, or have no data.
inline void product(Matrix a, Matrix b, Matrix start, Matrix c) {
  bool narrow = c.cols < LANES;
  if (narrow && a.right == 1 && a.cols >= 2 * LANES) return by_dot_products(a, b, start, c);
  if (narrow && a.right > 1 && c.rows >= LANES) return by_transposing(a, b, start, c);
  panels<ACROSS, LANES>(a, b, start, c, 0);
}
