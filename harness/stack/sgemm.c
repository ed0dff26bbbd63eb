/* Gives MLX a fast cblas_sgemm: that of scipy-openblas32, whose symbols carry a prefix, and a
 * product of our own for weights that bfloat16 holds exactly.
 *
 * OpenBLAS runs on one thread here. Its own threads each get a fixed share and spin for the
 * others, so on a busy machine every product waits for whichever of them is not running. Ours take
 * pieces as they come to them.
 */

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { ROW_MAJOR = 101, PLAIN = 111, TRANSPOSED = 112 };
enum {
    LANES = 8,
    ROWS = 4,               /* of the weights, multiplied side by side */
    FEW_INPUTS = 8,         /* above this many rows, arithmetic counts for more than reading */
    PIECE_BYTES = 1 << 17,  /* of the weights */
    WORTH_SHARING = 1 << 18, /* multiplications */
    PATIENCE = 400,         /* yields before a helper sleeps; a step's next product comes sooner */
    SLOTS = 4093,
};

void scipy_cblas_sgemm(int, int, int, int, int, int, float, const float *, int, const float *,
                       int, float, float *, int);
void scipy_cblas_sgemv(int, int, int, int, float, const float *, int, const float *, int, float,
                       float *, int);
int scipy_openblas_get_num_threads(void);
void scipy_openblas_set_num_threads(int);

typedef float floats __attribute__((vector_size(4 * LANES), aligned(4)));
typedef uint32_t words __attribute__((vector_size(4 * LANES), aligned(4)));

typedef struct {
    int a_form, b_form, m, n, k, lda, ldb, ldc;
    float alpha, beta, *c;
    const float *a, *b;
    const words *narrow; /* b again, with two values in each word */
    int columns;         /* of c, in one piece */
} Product;

/* Weights in bfloat16 */

typedef struct Copy {
    const float *wide;
    int n, k;
    words *narrow;
    struct Copy *next;
} Copy;

static Copy *copies[SLOTS];
static pthread_mutex_t copies_lock = PTHREAD_MUTEX_INITIALIZER;

static Copy **slot_of(const float *wide)
{
    Copy **slot = &copies[(uintptr_t)wide % SLOTS];
    while (*slot && (*slot)->wide != wide)
        slot = &(*slot)->next;
    return slot;
}

/* From now on, read these n rows of k values from a copy of half the size, if that loses nothing.
 * They must stay as they are until forget_narrow. */
int keep_narrow(const float *wide, int n, int k)
{
    size_t count = (size_t)n * k / (2 * LANES);
    if (n % ROWS || k % (2 * LANES))
        return 0;
    words *narrow = malloc(count * sizeof(words)), lost = {0};
    Copy *copy = malloc(sizeof(Copy));
    for (size_t i = 0; narrow && i < count; i++) {
        words low = ((const words *)wide)[2 * i], high = ((const words *)wide)[2 * i + 1];
        narrow[i] = low >> 16 | high;
        lost |= (low | high) << 16;
    }
    pthread_mutex_lock(&copies_lock);
    Copy **slot = slot_of(wide);
    int kept = narrow && copy && !*slot && !memcmp(&lost, &(words){0}, sizeof lost);
    if (kept)
        *(*slot = copy) = (Copy){wide, n, k, narrow, NULL};
    pthread_mutex_unlock(&copies_lock);
    if (!kept)
        free(narrow), free(copy);
    return kept;
}

void forget_narrow(const float *wide)
{
    pthread_mutex_lock(&copies_lock);
    Copy **slot = slot_of(wide), *copy = *slot;
    if (copy)
        *slot = copy->next, free(copy->narrow), free(copy);
    pthread_mutex_unlock(&copies_lock);
}

static const words *narrow_for(const Product *p)
{
    if (p->m > FEW_INPUTS || p->a_form != PLAIN || p->b_form != TRANSPOSED || p->ldb != p->k)
        return NULL;
    pthread_mutex_lock(&copies_lock);
    Copy *copy = *slot_of(p->b);
    const words *narrow = copy && copy->n == p->n && copy->k == p->k ? copy->narrow : NULL;
    pthread_mutex_unlock(&copies_lock);
    return narrow;
}

#if defined(__x86_64__) && defined(__GLIBC__) && __GNUC__ >= 12
__attribute__((target_clones("arch=x86-64-v3", "default")))
#endif
static void multiply_narrow(const Product *p, int first, int end)
{
    int width = p->k / (2 * LANES);
    for (int column = first; column < end; column += ROWS)
        for (int input = 0; input < p->m; input++) {
            const floats *x = (const floats *)(p->a + (size_t)input * p->lda);
            const words *w = p->narrow + (size_t)column * width;
            floats low[ROWS] = {{0}}, high[ROWS] = {{0}};
            for (int i = 0; i < width; i++) {
                __builtin_prefetch(w + ROWS * (width + i));
                __builtin_prefetch(w + ROWS * (width + i) + 2);
                for (int row = 0; row < ROWS; row++) {
                    low[row] += (floats)(w[row * width + i] << 16) * x[2 * i];
                    high[row] += (floats)(w[row * width + i] & 0xffff0000) * x[2 * i + 1];
                }
            }
            for (int row = 0; row < ROWS; row++) {
                float sum = 0, *c = p->c + (size_t)input * p->ldc + column + row;
                for (int lane = 0; lane < LANES; lane++)
                    sum += low[row][lane] + high[row][lane];
                *c = p->alpha * sum + (p->beta ? p->beta * *c : 0);
            }
        }
}

static void multiply(const Product *p, int piece)
{
    int first = piece * p->columns, n = p->n - first < p->columns ? p->n - first : p->columns;
    const float *b = p->b + (p->b_form == PLAIN ? first : (size_t)first * p->ldb);
    int stride = p->a_form == PLAIN ? 1 : p->lda;
    if (p->narrow)
        multiply_narrow(p, first, first + n);
    else if (p->m != 1 || p->k == 0)
        scipy_cblas_sgemm(ROW_MAJOR, p->a_form, p->b_form, p->m, n, p->k, p->alpha, p->a, p->lda,
                          b, p->ldb, p->beta, p->c + first, p->ldc);
    /* Decoding multiplies one row at a time, and sgemm would repack the weights for each. */
    else if (p->b_form == PLAIN)
        scipy_cblas_sgemv(ROW_MAJOR, TRANSPOSED, p->k, n, p->alpha, b, p->ldb, p->a, stride,
                          p->beta, p->c + first, 1);
    else
        scipy_cblas_sgemv(ROW_MAJOR, PLAIN, n, p->k, p->alpha, b, p->ldb, p->a, stride, p->beta,
                          p->c + first, 1);
}

/* Threads */

static int threads, helpers;
static Product shared;
static atomic_int untaken, unfinished; /* pieces of `shared` */
static pthread_mutex_t in_use = PTHREAD_MUTEX_INITIALIZER, asleep = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t woken = PTHREAD_COND_INITIALIZER;

static int take_a_piece(void)
{
    for (int left = untaken; left > 0;)
        if (atomic_compare_exchange_weak(&untaken, &left, left - 1)) {
            multiply(&shared, left - 1);
            unfinished--;
            return 1;
        }
    return 0;
}

static void *help(void *unused)
{
    for (;;) {
        for (int idle = 0; idle < PATIENCE; idle = take_a_piece() ? 0 : idle + 1)
            if (idle)
                sched_yield();
        pthread_mutex_lock(&asleep);
        while (!untaken)
            pthread_cond_wait(&woken, &asleep);
        pthread_mutex_unlock(&asleep);
    }
    return unused;
}

static void after_fork(void)
{
    helpers = untaken = unfinished = 0;
    in_use = asleep = copies_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    woken = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
}

__attribute__((constructor)) static void take_over_threads(void)
{
    threads = scipy_openblas_get_num_threads();
    scipy_openblas_set_num_threads(1);
    pthread_atfork(NULL, NULL, after_fork);
}

void limit_threads(int most)
{
    threads = threads < most ? threads : most;
}

void cblas_sgemm(int order, int a_form, int b_form, int m, int n, int k, float alpha,
                 const float *a, int lda, const float *b, int ldb, float beta, float *c, int ldc)
{
    if (order != ROW_MAJOR) /* the same product, transposed */
        return cblas_sgemm(ROW_MAJOR, b_form, a_form, n, m, k, alpha, b, ldb, a, lda, beta, c, ldc);
    Product p = {a_form, b_form, m, n, k, lda, ldb, ldc, alpha, beta, c, a, b, NULL, n};
    p.narrow = narrow_for(&p);
    if (threads < 2 || (double)m * n * k < WORTH_SHARING || pthread_mutex_trylock(&in_use))
        return multiply(&p, 0);
    /* Each piece of a full product packs all of a again, so those are few. */
    p.columns = p.narrow || m == 1 ? PIECE_BYTES / 2 / k : n / (2 * threads);
    p.columns += 16 - p.columns % 16;
    for (pthread_t thread; helpers < threads - 1 && !pthread_create(&thread, NULL, help, NULL);)
        helpers++;
    shared = p;
    untaken = unfinished = (n + p.columns - 1) / p.columns;
    pthread_mutex_lock(&asleep);
    pthread_cond_broadcast(&woken);
    pthread_mutex_unlock(&asleep);
    while (take_a_piece())
        ;
    while (unfinished)
        sched_yield();
    pthread_mutex_unlock(&in_use);
}
