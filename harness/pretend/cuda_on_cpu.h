// Runs an unmodified kernel on the CPU. Each thread of a block is a fiber, which gives way at barriers.
// Threads and blocks run in a chosen order: a missing barrier shows in one direction or the other.
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __cosf cosf
#define __sinf sinf
#define __launch_bounds__(...)
#define __shared__ static __attribute__((section("shared_memory")))

#ifdef __aarch64__
typedef __fp16 __half;
#else
typedef _Float16 __half;
#endif
struct alignas(16) float4 { float x, y, z, w; };
struct dim3 { unsigned x, y, z; };
static dim3 threadIdx, blockIdx, blockDim, gridDim;

inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
inline __half __float2half(float x) { return (__half)x; }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
inline unsigned atomicAdd(unsigned* at, unsigned more) { return (*at += more) - more; }

extern char __start_shared_memory[] __attribute__((weak)), __stop_shared_memory[] __attribute__((weak));

namespace cpu {

constexpr unsigned MOST_THREADS = 1024, STACK_BYTES = 64 * 1024;

struct Barrier { unsigned arrived, round, votes, result; };
struct Fiber { void* place[5]; bool exists, finished; Barrier* waits_at; unsigned round; };

static Fiber fibers[MOST_THREADS], scheduler;
static Barrier block_barrier, warp_barriers[MOST_THREADS / 32];
static unsigned current, threads;
static void** arguments;
static void (*body)();

// swapcontext makes a system call each time, so it only starts a fiber.
#define SWITCHES __attribute__((noipa, no_sanitize("address", "undefined"))) static void
SWITCHES jump(Fiber& to) { __builtin_longjmp(to.place, 1); }
SWITCHES give_way(Fiber& from, Fiber& to) { if (!__builtin_setjmp(from.place)) jump(to); }

static void live() {
    for (;;) {
        body();
        fibers[current].finished = true;
        give_way(fibers[current], scheduler);
    }
}

SWITCHES start(Fiber& fiber) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {malloc(STACK_BYTES), 0, STACK_BYTES};
    makecontext(&context, live, 0);
    fiber.exists = true;
    if (!__builtin_setjmp(scheduler.place)) setcontext(&context);
}

static unsigned meet(Barrier& barrier, unsigned members, unsigned vote) {
    Fiber& me = fibers[current];
    me.waits_at = &barrier;
    me.round = barrier.round;
    barrier.votes |= vote;
    if (++barrier.arrived == members) barrier = {0, barrier.round + 1, 0, barrier.votes};
    give_way(me, scheduler);
    return barrier.result;
}

static dim3 place(unsigned index, dim3 size) { return {index % size.x, index / size.x % size.y, index / size.x / size.y}; }

// Even orders run forwards and odd ones backwards, each pair from another start.
static unsigned in_order(unsigned i, unsigned count, unsigned order) {
    return ((order % 2 ? count - 1 - i : i) + order / 2 * 7919ull) % count;
}

// False if some threads wait at a barrier that the others never reach.
static bool run_block(unsigned order) {
    if (__start_shared_memory) memset(__start_shared_memory, 0xA5, __stop_shared_memory - __start_shared_memory);
    for (unsigned i = 0; i < threads; i++) fibers[i].finished = false, fibers[i].waits_at = nullptr;
    for (unsigned left = threads; left;) {
        bool moved = false;
        for (unsigned i = 0; i < threads; i++) {
            Fiber& fiber = fibers[current = in_order(i, threads, order)];
            if (fiber.finished || (fiber.waits_at && fiber.waits_at->round == fiber.round)) continue;
            threadIdx = place(current, blockDim);
            if (fiber.exists) give_way(scheduler, fiber);
            else start(fiber);
            left -= fiber.finished;
            moved = true;
        }
        if (!moved) {
            memset(fibers, 0, sizeof fibers);
            memset(warp_barriers, 0, sizeof warp_barriers);
            block_barrier = {};
            return false;
        }
    }
    return true;
}

static bool run_grid(const dim3* sizes, bool has_barriers, unsigned order) {
    gridDim = sizes[0], blockDim = sizes[1];
    threads = blockDim.x * blockDim.y * blockDim.z;
    unsigned blocks = gridDim.x * gridDim.y * gridDim.z;
    for (unsigned block = 0; block < blocks; block++) {
        blockIdx = place(in_order(block, blocks, order), gridDim);
        if (has_barriers && !run_block(order)) return false;
        for (unsigned i = 0; i < threads && !has_barriers; i++) {
            threadIdx = place(in_order(i, threads, order), blockDim);
            body();
        }
    }
    return true;
}

// A letter for each parameter, so that Python can check what CuPy doesn't.
template <typename T> constexpr char letter = '?';
template <typename T> constexpr char letter<T*> = 'P';
template <> constexpr char letter<int> = 'i';
template <> constexpr char letter<unsigned> = 'I';
template <> constexpr char letter<float> = 'f';

template <typename... Types> const char* letters(void (*)(Types...)) {
    static const char text[] = {letter<Types>..., 0};
    return text;
}

template <typename... Types> void call(void (*kernel)(Types...)) {
    struct Call { Call(void (*kernel)(Types...), Types... values) { kernel(values...); } };
    void** next = arguments;
    Call{kernel, *(Types*)*next++...};  // Braces evaluate left to right.
}

}  // namespace cpu

inline int __syncthreads_or(int vote) { return cpu::meet(cpu::block_barrier, cpu::threads, vote != 0); }
inline void __syncthreads() { __syncthreads_or(0); }
inline unsigned __ballot_sync(unsigned mask, int vote) {
    return cpu::meet(cpu::warp_barriers[cpu::current / 32], __popc(mask), unsigned(vote != 0) << cpu::current % 32);
}

#define EXPORT(kernel)                                                                               \
    extern "C" const char* parameters() { return cpu::letters(kernel); }                             \
    extern "C" int launch(const dim3* sizes, void** arguments, int has_barriers, unsigned order) {   \
        cpu::arguments = arguments;                                                                  \
        cpu::body = [] { cpu::call(kernel); };                                                       \
        return cpu::run_grid(sizes, has_barriers, order);                                            \
    }
