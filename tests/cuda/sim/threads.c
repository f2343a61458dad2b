/* A grid's threads, as fibers on x86-64. Each runs as far as it can before the next starts, which
 * exposes a missing barrier. One that never waits hands its stack to the next. */
#include "cuda/sim/sim.h"

enum {
    MOST_THREADS = 1024,
    STACK_WORDS = 4096,
    SAVED_REGISTERS = 6
};

typedef struct fiber {
    void *top;
    unsigned thread;
    int barrier; /* the line where it waits, or 0 once it has ended */
} fiber;

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

static _Alignas(16) void (*stacks[MOST_THREADS][STACK_WORDS])(void);
static fiber fibers[MOST_THREADS], *running;
static void *scheduler, *given;
static void (*body)(void *);
static unsigned started;
static bool is_descending;

/* swapcontext makes a system call, and is 30 times slower. */
void sim_switch_stack(void **save, void *resume);
__asm__(".pushsection .text\n"
        "sim_switch_stack:\n"
        "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "mov %rsp, (%rdi); mov %rsi, %rsp\n"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "ret\n"
        ".popsection");

static unsigned in_order(unsigned place, unsigned count) {
    return is_descending ? count - 1 - place : place;
}

void sim_barrier(int line) {
    running->barrier = line;
    sim_switch_stack(&running->top, scheduler);
}

bool sim_is_on_a_stack(const void *address) {
    return (uintptr_t)address - (uintptr_t)stacks < sizeof stacks;
}

static void run_threads(void) {
    while (started < blockDim.x) {
        threadIdx.x = running->thread = in_order(started++, blockDim.x);
        body(given);
    }
    sim_barrier(0);
}

static void resume(fiber *f) {
    running = f;
    threadIdx.x = f->thread;
    sim_switch_stack(&scheduler, f->top);
}

static void run_block(void) {
    unsigned count = 0;
    sim_begin_phase(true);
    for (started = 0; started < blockDim.x; count++) {
        void (**entry)(void) =
            &stacks[count][STACK_WORDS - 2 - count % 64 * 8]; /* apart in the cache */
        *entry = run_threads;
        fibers[count].top = entry - SAVED_REGISTERS;
        resume(&fibers[count]);
    }
    for (;;) {
        int line = fibers[0].barrier;
        for (unsigned i = 0; i < count; i++)
            if (fibers[i].barrier != line || (line && count < blockDim.x))
                sim_defect("not every thread has reached the barrier on line %d",
                           line ? line : fibers[i].barrier);
        if (!line)
            return;
        sim_begin_phase(false);
        for (unsigned i = 0; i < count; i++)
            resume(&fibers[i]);
    }
}

void sim_run_grid(dim3 grid, dim3 block, void (*thread)(void *arguments), void *arguments) {
    is_descending = sim_switch_is("LOFT_SIM_ORDER", "descending");
    gridDim = grid;
    blockDim = block;
    body = thread;
    given = arguments;
    for (unsigned i = 0; i < grid.x; i++) {
        blockIdx.x = in_order(i, grid.x);
        run_block();
    }
    sim_end_grid();
}
