// The host models of PTX instructions, as translated kernels call them. Every kernel includes this
// file, so it includes nothing. Registers travel as their bits: `in` lists an instruction's sources in
// PTX's order, with vectors and addresses flattened, and `out` its destinations.
#pragma once

namespace emulator {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;

enum Type { U8, U16, U32, U64, S8, S16, S32, S64, F16, BF16, TF32, F32, F64, E4M3, E5M2 };
enum Rounding { RN, RZ, RM, RP, RNA };
enum Operation {
  ADD, SUB, MUL, FMA, DIV, REM, SQRT, RSQRT, RCP, EX2, LG2, TANH, NEG, ABS,
  MIN, MAX, MIN_NAN, MAX_NAN, AND, OR, XOR, NOT, SHL, SHR, EXCH, CAS, INC, DEC,
};
enum Space { GLOBAL, SHARED, SHARED_CLUSTER };
enum Strength { WEAK, STRONG, NONCOHERENT };  // strong is relaxed or more
enum Shuffle { IDX, UP, DOWN, BFLY };
enum Queue { CP_ASYNC, BULK_READS, BULK_WRITES, WGMMA, QUEUE_COUNT };

struct Dim3 { u32 x, y, z; };
struct Coordinates { Dim3 thread, block, block_extent, grid_extent; u32 cluster_rank, cluster_blocks; };
extern Coordinates coordinates;  // of the running thread

// scheduler.cpp
void enter_kernel(void* frame);
[[noreturn]] void trap();
[[noreturn]] void assertion_failed(const char* message, const char* file, u32 line);
void poll();

// arithmetic.cpp. `lanes` is 2 for a packed type such as f16x2.
u64 compute(Operation, Type, int lanes, Rounding, bool flush, u64 a, u64 b = 0, u64 c = 0);
u64 convert(Type to, Type from, Rounding, bool saturate, u64 bits);
double float_value(Type, u64 bits);
u64 extended(Type, u64 bits);  // to 64 bits, by its sign if it has one
u64 permute_bytes(u32 a, u32 b, u32 selectors);

// memory.cpp
u32 shared_base();
u64 map_to_rank(u32 address, u32 rank);
void load(Space, Strength, Type, int count, const u64* in, u64* out);
void store(Space, Strength, Type, int count, const u64* in, u64* out);
void atomic(Space, Operation, Type, int lanes, int count, const u64* in, u64* out);
void copy_async(u32 to, u64 from, u32 bytes, u32 source_bytes);

// barriers.cpp
void barrier(bool wait, u32 id, u32 threads);  // 0 threads are all of the block's
u32 barrier_count(u32 id, u32 threads, bool predicate);
void cluster_arrive();
void cluster_wait();
void fence_proxy_async();
void fence_mbarrier_init();
void commit_group(Queue);
void wait_group(Queue, u32 pending);
void set_register_limit(bool increase, u32 registers);

// mbarriers.cpp
void mbarrier_init(u32 address, u32 count);
void mbarrier_invalidate(u32 address);
void mbarrier_expect(Space, u32 address, u32 bytes);
void mbarrier_arrive(Space, u32 address, u32 count);
void mbarrier_arrive_after_copies(u32 address, bool counted);
bool mbarrier_test(u32 address, u32 parity);
bool mbarrier_wait(u32 address, u32 parity);

// warps.cpp
void sync_warp(u32 mask);
void shuffle(Shuffle, const u64* in, u64* out);
u64 reduce_warp(Operation, Type, u64 value, u32 mask);
u32 ballot(bool predicate, u32 mask);
u32 elect(u32 mask);

// tensor_cores.cpp
struct Product { int m, n, k; Type a, b, accumulator; bool saturate; };
void load_matrices(int count, bool transpose, const u64* in, u64* out);
void store_matrices(int count, bool transpose, const u64* in, u64* out);
void mma(Product, const u64* in, u64* out);
void wgmma_fence();
// `in` is d, a, b's descriptor, scale-d, scale-a, scale-b, trans-a and trans-b, with none left out.
void wgmma(Product, bool a_in_registers, const u64* in, u64* out);

// tma.cpp
void tma_load(int rank, bool multicast, const u64* in, u64* out);
void tma_store(int rank, const u64* in, u64* out);
void prefetch_tensor_map(u64 address);

}  // namespace emulator
