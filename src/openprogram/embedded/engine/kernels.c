// Two of llama.cpp's matrix routines, for the CPU at hand. kernels.py builds this file and checks its sums.
//
// The published engine is built for any x86 CPU with AVX2, and shuffles signed weights into place. These routines
// multiply the 4-bit weights as they lie, as unsigned numbers, and take off their offset of 8 once for each block.

#include <immintrin.h>
#include <stddef.h>
#include <stdint.h>

typedef struct { uint16_t scale[8]; uint8_t nibbles[128]; } Weights;  // 32 of each of 8 columns, in runs of 8 bytes
typedef struct { uint16_t scale[4]; int8_t values[128]; } FourRows;   // 32 of each of 4 rows, in runs of 8
typedef struct { uint16_t scale; int8_t values[32]; } OneRow;
typedef struct { float scale; int32_t offset; } Summary;

#ifdef __AVX512BW__
#define OP(name) _mm512_##name
#define SPREAD(eight_bytes) _mm512_set1_epi64(*(const int64_t *)(eight_bytes))
#define COLUMNS 8
#define MOST_ROWS 16  // as many sums as fit in the registers
typedef __m512i Integers;
#else
#define OP(name) _mm256_##name
#define SPREAD(eight_bytes) _mm256_set1_epi64x(*(const int64_t *)(eight_bytes))
#define COLUMNS 4
#define MOST_ROWS 8
typedef __m256i Integers;
#endif

typedef float Floats __attribute__((vector_size(8 * COLUMNS)));  // two lanes for each column
typedef uint32_t Words __attribute__((vector_size(8 * COLUMNS), aligned(1), may_alias));

#define INLINE static inline __attribute__((always_inline))
#define EACH_ROW _Pragma("GCC unroll 16") for (int row = 0; row < rows; row++)
#define EACH_PART _Pragma("GCC unroll 2") for (int part = 0; part < parts; part++)

INLINE Floats scales_of(const uint16_t *halves) {
    __m128i all = _mm_loadu_si128((const void *)halves);
#ifdef __AVX512BW__
    return _mm512_cvtph_ps(_mm256_set_m128i(_mm_unpackhi_epi16(all, all), _mm_unpacklo_epi16(all, all)));
#else
    return _mm256_cvtph_ps(_mm_unpacklo_epi16(all, all));
#endif
}

// The first run of 8 values of a row in a block. A single row has its runs side by side, and four rows take turns.
INLINE const int8_t *values_of(const void *input, int rows, int blocks, int row, int block) {
    if (rows == 1) return ((const OneRow *)input)[block].values;
    return ((const FourRows *)input)[row / 4 * blocks + block].values + row % 4 * 8;
}

INLINE Summary summarise(const void *input, int rows, int blocks, int row, int block) {
    const int8_t *values = values_of(input, rows, blocks, row, block);
    const int64_t *runs = (const int64_t *)values;
    int gap = rows == 1 ? 1 : 4;
    __m256i unsigned_values = _mm256_set_epi64x(runs[0], runs[gap], runs[2 * gap], runs[3 * gap]) ^ _mm256_set1_epi8(-128);
    __m256i sums = _mm256_sad_epu8(unsigned_values, _mm256_setzero_si256());
    uint16_t scale = rows == 1 ? ((const OneRow *)input)[block].scale
                               : ((const FourRows *)input)[row / 4 * blocks + block].scale[row % 4];
    int total = sums[0] + sums[1] + sums[2] + sums[3] - 32 * 128;
    return (Summary){_cvtsh_ss(scale), -4 * total};  // each of a column's two lanes takes off half
}

INLINE Integers add_products(Integers sums, const Words runs[4], const int8_t *values, int gap) {
#if defined(__AVX512BW__) && defined(__AVX512VNNI__)
#define ADD(sums, run) OP(dpbusd_epi32)(sums, (Integers)runs[run], SPREAD(values + run * gap))
    return ADD(ADD(ADD(ADD(sums, 0), 1), 2), 3);
#else
#define PRODUCTS(run) OP(maddubs_epi16)((Integers)runs[run], SPREAD(values + run * gap))
    Integers pairs = OP(add_epi16)(OP(add_epi16)(PRODUCTS(0), PRODUCTS(1)), OP(add_epi16)(PRODUCTS(2), PRODUCTS(3)));
    return OP(add_epi32)(sums, OP(madd_epi16)(pairs, OP(set1_epi16)(1)));
#endif
}

INLINE void multiply(int rows, int blocks, float *out, size_t stride, const Weights *weights, const void *input, int columns) {
    Summary summaries[blocks][rows];
    for (int block = 0; block < blocks; block++)
        EACH_ROW summaries[block][row] = summarise(input, rows, blocks, row, block);
    const int gap = rows == 1 ? 8 : 32;
    const int parts = rows == 1 ? 8 / COLUMNS : 1;  // one row waits for memory, so it takes whole blocks in one pass
    for (int start = 0; start < columns; start += parts * COLUMNS) {
        Floats sums[2][MOST_ROWS];
        EACH_PART EACH_ROW sums[part][row] = (Floats){0};
        for (int block = 0; block < blocks; block++) EACH_PART {
            const int column = start + part * COLUMNS;
            const Weights *these = weights + (size_t)(column / 8) * blocks + block;
            for (int ahead = 1152; ahead <= 1280 && !part; ahead += 64) __builtin_prefetch((const char *)these + ahead);
            Words first = *(const Words *)(these->nibbles + column % 8 * 8) ^ 0x88888888;
            Words second = *(const Words *)(these->nibbles + column % 8 * 8 + 64) ^ 0x88888888;
            Words runs[4] = {first & 0x0f0f0f0f, second & 0x0f0f0f0f, first >> 4 & 0x0f0f0f0f, second >> 4 & 0x0f0f0f0f};
            Floats scales = scales_of(these->scale + column % 8);
            EACH_ROW {
                const int8_t *values = values_of(input, rows, blocks, row, block);
                Integers dot = add_products(OP(set1_epi32)(summaries[block][row].offset), runs, values, gap);
                sums[part][row] = OP(fmadd_ps)(OP(cvtepi32_ps)(dot), scales * summaries[block][row].scale, sums[part][row]);
            }
        }
        EACH_PART EACH_ROW {
            Floats lanes = sums[part][row];
            for (int at = 0; at < COLUMNS; at++) out[row * stride + start + part * COLUMNS + at] = lanes[2 * at] + lanes[2 * at + 1];
        }
    }
}

void ggml_gemv_q4_0_8x8_q8_0(int width, float *out, size_t stride, const void *weights, const void *input, int rows, int columns) {
    multiply(1, width / 32, out, stride, weights, input, columns);
}

void ggml_gemm_q4_0_8x8_q8_0(int width, float *out, size_t stride, const void *weights, const void *input, int rows, int columns) {
    int blocks = width / 32;
    for (int row = 0; row < rows; row += MOST_ROWS) {
        const FourRows *from = (const FourRows *)input + row / 4 * blocks;
        float *to = out + row * stride;
        if (rows - row >= MOST_ROWS) multiply(MOST_ROWS, blocks, to, stride, weights, from, columns);
        else if (rows - row == 4) multiply(4, blocks, to, stride, weights, from, columns);
#if MOST_ROWS == 16
        else if (rows - row == 8) multiply(8, blocks, to, stride, weights, from, columns);
        else multiply(12, blocks, to, stride, weights, from, columns);
#endif
    }
}
