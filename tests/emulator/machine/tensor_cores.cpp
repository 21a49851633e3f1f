// ldmatrix, stmatrix, mma and wgmma. In the PTX manual's terms, lane 4g + t is thread t of group g.
// Sums are exact but for one final rounding, whereas the hardware's are truncated along the way.
#include <bit>
#include <cmath>

#include "machine.h"

namespace emulator {

template <class Perform>
static void with_whole_warp(const char* instruction, const u64* in, u64* out, Perform perform) {
  if (~current->warp->existing) fail("%s needs a whole warp", instruction);
  together(instruction, ~0u, in, out, perform);
}

// Calls `visit(register of a lane, half of it, element in shared memory)` for each element of the 8 x 8 matrices.
template <class Visit> static void visit_matrices(Lanes& lanes, int count, bool transpose, bool writes, Visit visit) {
  for (int matrix = 0; matrix < count; matrix++) {
    for (int row = 0; row < 8; row++) {
      const Lane& owner = lanes[8 * matrix + row];
      const Access access = access_by(*owner.thread, Agent::THREAD, writes);
      log_transfer(*owner.thread, SHARED, owner.in[0], 16);
      std::swap(current->knowledge, owner.thread->knowledge);  // the access is that of the lane with the address
      u16* elements = reinterpret_cast<u16*>(access_shared(SHARED, owner.in[0], 16, access));
      std::swap(current->knowledge, owner.thread->knowledge);
      for (int column = 0; column < 8; column++) {
        const int g = transpose ? column : row, within = transpose ? row : column;
        visit(lanes[4 * g + within / 2], matrix, 16 * (within % 2), elements[column]);
      }
    }
  }
}

void load_matrices(int count, bool transpose, const u64* in, u64* out) {
  std::fill_n(out, count, 0);
  with_whole_warp("ldmatrix", in, out, [&](Lanes& lanes) {
    visit_matrices(lanes, count, transpose, false,
                   [](Lane& lane, int matrix, int shift, u16& element) { lane.out[matrix] |= u64(element) << shift; });
  });
}

void store_matrices(int count, bool transpose, const u64* in, u64* out) {
  with_whole_warp("stmatrix", in, out, [&](Lanes& lanes) {
    visit_matrices(lanes, count, transpose, true,
                   [](Lane& lane, int matrix, int shift, u16& element) { element = lane.in[1 + matrix] >> shift; });
  });
}

// One warp's operands, as numbers. Both are indexed by k first.
constexpr int MOST_K = 32, MOST_N = 256, WARP_ROWS = 16;
using Values = double[MOST_K][MOST_N + 8];  // the padding keeps a column out of a single set of the host's cache
static Values a_values, b_values;

static double decoded(Type type, u64 bits) {
  return is_float(type) ? float_value(type, bits) : i64(extended(type, bits));
}

static const float* table_of(Type type) {
  static std::vector<float> tables[E5M2 + 1];
  for (u32 bits = tables[type].size(); bits < 1 << 16; bits++) tables[type].push_back(decoded(type, bits));
  return tables[type].data();
}

// Turns the low bits of a word into a number. Decoding is most of a product's cost, hence the tables.
struct Decoder {
  Type type;
  const float* table = size_of(type) <= 2 ? table_of(type) : nullptr;

  double operator()(u64 bits) const {
    return table ? table[u16(bits)] : type == F32 ? std::bit_cast<float>(u32(bits)) : decoded(type, bits);
  }
};

static int per_register(Type type) { return std::max(4 / size_of(type), 1); }

static int register_count(Type type, int elements) { return elements / WARP_LANES / per_register(type); }

// Reads A, or B with `rows` its N. Registers step through the groups of 8 rows first, and then along k.
static void read_fragments(Lanes& lanes, int first, Type type, int rows, int depth, Values& values) {
  const int packed = per_register(type), row_groups = rows / 8;
  const Decoder number{type};
  for (u32 lane = 0; lane < WARP_LANES; lane++)
    for (int r = 0; r < register_count(type, rows * depth); r++)
      for (int j = 0; j < packed; j++)
        values[packed * (lane % 4 + 4 * (r / row_groups)) + j][lane / 4 + 8 * (r % row_groups)] =
            number(lanes[lane].in[first + r] >> 8 * size_of(type) * j);
}

static u64 accumulator_bits(const Product& product, double sum) {
  if (product.accumulator == F32) return std::bit_cast<u32>(float(sum));
  if (is_float(product.accumulator)) return float_bits(product.accumulator, sum);
  return u32(i64(product.saturate ? std::clamp(sum, -0x1p31, 0x1p31 - 1) : sum));
}

// out = a @ b + c, where c starts at register `first`, or is zero if `first` is negative.
static void multiply(Lanes& lanes, const Product& product, int rows, int first) {
  const Type type = product.accumulator;
  const int packed = per_register(type), row_groups = rows / 8;
  const Decoder number{type};
  for (int row = 0; row < rows; row++) {
    const auto for_each_column = [&](auto visit) {
      for (int column = 0; column < product.n; column++) {
        const int element = 2 * (column / 8 * row_groups + row / 8) + column % 2;
        visit(column, lanes[row % 8 * 4 + column % 8 / 2], element >> (packed - 1), 16 * (element & (packed - 1)));
      }
    };
    double sums[MOST_N];
    for_each_column([&](int column, Lane& lane, int r, int shift) {
      sums[column] = first < 0 ? 0 : number(lane.in[first + r] >> shift);
    });
    for (int k = 0; k < product.k; k++) {
      const double a = a_values[k][row], *b = b_values[k];
      if (type == F64)
        for (int column = 0; column < product.n; column++) sums[column] = std::fma(a, b[column], sums[column]);
      else
        for (int column = 0; column < product.n; column++) sums[column] += a * b[column];
    }
    for_each_column([&](int column, Lane& lane, int r, int shift) {
      lane.out[r] = (shift ? lane.out[r] : 0) | accumulator_bits(product, sums[column]) << shift;
    });
  }
}

void mma(Product product, const u64* in, u64* out) {
  with_whole_warp("mma", in, out, [&](Lanes& lanes) {
    const int first_b = register_count(product.a, product.m * product.k);
    read_fragments(lanes, 0, product.a, product.m, product.k, a_values);
    read_fragments(lanes, first_b, product.b, product.n, product.k, b_values);
    multiply(lanes, product, product.m, first_b + register_count(product.b, product.n * product.k));
  });
}

// Reads `rows` rows of A, or columns of B, through a matrix descriptor.
static void read_described(u64 descriptor, bool mn_major, Type type, int first_row, int rows, const Access& access,
                           Values& values) {
  static const u32 SWIZZLES[] = {0, 128, 64, 32};
  const auto field = [&](int shift) { return u32(descriptor >> shift & 0x3fff) << 4; };
  const u32 start = field(0), leading = field(16), stride = field(32), swizzle = SWIZZLES[descriptor >> 62];
  if (descriptor & 0x3fffc000c000c000) fail("the descriptor %#llx has a base offset or reserved bits set", descriptor);
  const int size = size_of(type), run = 16 / size, depth = 32 / size;
  const Decoder number{type};
  for (int row = 0; row < rows; row += mn_major ? run : 1) {
    for (int k = 0; k < depth; k += mn_major ? 1 : run) {
      const u32 mn = first_row + row, byte = (mn_major ? mn : k) * size, line = mn_major ? k : mn;
      u32 offset;
      if (!swizzle) offset = k / (mn_major ? 8 : run) * leading + mn / 8 * stride + line % 8 * 16;
      else offset = byte / swizzle * leading + line / 8 * stride + line % 8 * swizzle + byte % swizzle;
      const u8* bytes =
          access_shared(SHARED, map_to_rank(swizzled(start + offset, swizzle), current->block->rank), 16, access);
      unsigned __int128 bits;
      std::memcpy(&bits, bytes, 16);
      for (int i = 0; i < run; i++, bits >>= 8 * size)
        (mn_major ? values[k][row + i] : values[k + i][row]) = number(bits);
    }
  }
}

void wgmma_fence() { current->ran_wgmma_fence = true; }

// The result appears at once, since ptxas reports accumulators that are touched in flight. The operands in
// shared memory count as being read until the wait. Each warp does its own 16 rows.
void wgmma(Product product, bool a_in_registers, const u64* in, u64* out) {
  Block& block = *current->block;
  if ((current->index | 127) >= block.threads.size()) fail("wgmma needs a whole warpgroup");
  if (!current->ran_wgmma_fence) fail("missing wgmma.fence before the first wgmma");
  Actor& actor = current->warp->wgmma_actor;
  if (actor == NO_ACTOR) actor = block.cluster->actor_count++;
  current->knowledge.own[WGMMA].actor = actor;
  const Access access = queued_access(WGMMA, Agent::WGMMA, false);
  with_whole_warp("wgmma", in, out, [&](Lanes& lanes) {
    const int first_a = register_count(product.accumulator, WARP_ROWS * product.n),
              first_b = first_a + (a_in_registers ? 4 : 1);
    const u64 b = in[first_b], scale_d = in[first_b + 1], scale_a = in[first_b + 2], scale_b = in[first_b + 3];
    for (const Lane& lane : lanes)
      if (lane.in[first_b] != b || lane.in[first_b + 1] != scale_d ||
          (!a_in_registers && lane.in[first_a] != in[first_a]))
        fail("divergence: the lanes give wgmma different descriptors or predicates");
    const int first_row = current->index / WARP_LANES % 4 * WARP_ROWS;
    if (a_in_registers) read_fragments(lanes, first_a, product.a, WARP_ROWS, product.k, a_values);
    else read_described(in[first_a], in[first_b + 4], product.a, first_row, WARP_ROWS, access, a_values);
    read_described(b, in[first_b + 5], product.b, 0, product.n, access, b_values);
    for (int k = 0; k < product.k; k++)
      for (int row = 0; row < WARP_ROWS; row++) a_values[k][row] *= int(scale_a * scale_b);
    multiply(lanes, product, WARP_ROWS, scale_d ? 0 : -1);
  });
}

}  // namespace emulator
