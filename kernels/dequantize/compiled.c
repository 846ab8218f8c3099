/* Decoding in one pass with AVX2: GGUF's blocks, and rows of 4-bit codes in groups.
 * compiled.py builds and calls this. No type is named here: blocks.py gives the layouts. */

#include <immintrin.h>
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))
#define LOAD(address) _mm256_loadu_si256((const __m256i *)(address))
#define LANES _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)

enum { FLOAT32, BFLOAT16, FLOAT16 };
enum { CODE, SIGNS, SCALE_HALF, SCALE_CODE, OFFSET_HALF, OFFSET_CODE, DIGITS };
enum { ONE_FIELD, TWO_FIELDS, HIGH_BIT_STRING, TABLE_OF_16, SHARED_CODES };
enum { LOW_FIRST, HIGH_FIRST, DOWN_WORDS };

typedef struct {
    const int32_t (*starts)[4][256]; /* by sort of number, field and index */
    const float *values, *signs, *scales, *offsets;
    int32_t widths[DIGITS]; /* by sort, a hexadecimal digit for each field */
    int32_t windows[DIGITS]; /* by sort, where 16 bytes start that hold each piece in one byte, or -1 */
    int32_t kind, count, nbytes, group, groups, step, flip, bias;
} Block;

typedef struct {
    const uint8_t *codes;
    const float *values, *scales, *zeros, *offsets, *row_scales;
    const int32_t *group_index, *nibble_of_row;
    int64_t packing, columns, row_bytes, group, groups;
} Rows;

INLINE __m256i to_bfloat16(__m256 x) {
    __m256i bits = _mm256_castps_si256(x);
    __m256i odd = _mm256_srli_epi32(_mm256_slli_epi32(bits, 15), 31);
    bits = _mm256_add_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(0x7FFF)), odd);
    __m256i nan = _mm256_castps_si256(_mm256_cmp_ps(x, x, _CMP_UNORD_Q));
    return _mm256_or_si256(_mm256_srai_epi32(bits, 16), nan);
}

INLINE __m256i to_halves(const __m256 x[2], int dtype) {
    if (dtype == FLOAT16) return _mm256_set_m128i(_mm256_cvtps_ph(x[1], 0), _mm256_cvtps_ph(x[0], 0));
    return _mm256_permute4x64_epi64(_mm256_packs_epi32(to_bfloat16(x[0]), to_bfloat16(x[1])), 0xD8);
}

INLINE void store_16(void *out, int64_t at, const __m256 x[2], int dtype) {
    if (dtype == FLOAT32) {
        _mm256_storeu_ps((float *)out + at, x[0]);
        _mm256_storeu_ps((float *)out + at + 8, x[1]);
    } else {
        _mm256_storeu_si256((__m256i *)((int16_t *)out + at), to_halves(x, dtype));
    }
}

/* Only the lowest four bits of each code count. */
INLINE __m256 look_up_16(__m256 low, __m256 high, __m256i codes) {
    __m256 is_high = _mm256_castsi256_ps(_mm256_slli_epi32(codes, 28));
    return _mm256_blendv_ps(_mm256_permutevar8x32_ps(low, codes), _mm256_permutevar8x32_ps(high, codes), is_high);
}

/* The same bits of eight bytes in a row. */
INLINE __m256i read_8(const uint8_t *data, unsigned start, __m256i mask) {
    __m256i bytes = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)(data + start / 8)));
    return _mm256_and_si256(_mm256_srl_epi32(bytes, _mm_cvtsi32_si128(start % 8)), mask);
}

/* Read a block's first `count` numbers of one sort, and up to seven more. No load leaves the block. */
INLINE void read_numbers(const Block *b, const uint8_t *data, int sort, int count, int32_t *out) {
    for (int index = 0; index < count; index += 8) {
        __m256i numbers = _mm256_setzero_si256();
        unsigned done = 0, widths = b->widths[sort];
        for (int field = 0; widths; field++, done += widths & 15, widths >>= 4) {
            __m256i start = LOAD(b->starts[sort][field] + index), byte = _mm256_srli_epi32(start, 3), words;
            if (b->windows[sort] >= 0) { /* shuffling takes a fraction of a gather's time */
                __m256i window = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)(data + b->windows[sort])));
                __m256i within = _mm256_sub_epi32(byte, _mm256_set1_epi32(b->windows[sort]));
                words = _mm256_shuffle_epi8(window, within);
            } else {
                byte = _mm256_min_epi32(byte, _mm256_set1_epi32(b->nbytes - 4));
                words = _mm256_i32gather_epi32((const int *)data, byte, 1);
            }
            words = _mm256_srlv_epi32(words, _mm256_sub_epi32(start, _mm256_slli_epi32(byte, 3)));
            words = _mm256_and_si256(words, _mm256_set1_epi32((1 << (widths & 15)) - 1));
            numbers = _mm256_or_si256(numbers, _mm256_sll_epi32(words, _mm_cvtsi32_si128(done)));
        }
        _mm256_storeu_si256((__m256i *)(out + index), numbers);
    }
}

/* Write the scales or offsets of a block's groups. A factor's code follows its half in `starts`. */
INLINE void read_factor(const Block *b, const uint8_t *data, int half, const float *table, float *out) {
    int32_t codes[16];
    float whole = 1;
    if (b->widths[half] == 0x88) { /* two bytes in a row */
        const uint8_t *at = data + (b->starts[half][0][0] >> 3);
        whole = _cvtsh_ss(at[0] | at[1] << 8);
    } else if (b->widths[half]) {
        read_numbers(b, data, half, 1, codes);
        whole = _cvtsh_ss(codes[0]);
    }
    *out = whole;
    if (!b->widths[half + 1]) return;
    read_numbers(b, data, half + 1, b->groups, codes);
    for (int group = 0; group < b->groups; group++) out[group] = whole * table[codes[group]];
}

/* Write a block's values before their scales, for the types in which several share a code. */
static __attribute__((noinline)) void read_shared_codes(const Block *b, const uint8_t *data, float *out) {
    int32_t codes[256];
    read_numbers(b, data, CODE, b->count / b->step, codes);
    if (b->step == 1)
        for (int i = 0; i < b->count; i++) out[i] = b->values[codes[i] + b->starts[DIGITS][0][i]];
    else if (b->step == 4)
        for (int i = 0; i < b->count / 8; i++)
            _mm256_storeu_ps(out + 8 * i, _mm256_loadu2_m128(b->values + 4 * codes[2 * i + 1], b->values + 4 * codes[2 * i]));
    else
        for (int i = 0; i < b->count / 8; i++) _mm256_storeu_ps(out + 8 * i, _mm256_loadu_ps(b->values + 8 * codes[i]));
    if (!b->widths[SIGNS]) return;
    read_numbers(b, data, SIGNS, b->count / 8, codes);
    for (int i = 0; i < b->count / 8; i++)
        _mm256_storeu_ps(out + 8 * i, _mm256_loadu_ps(out + 8 * i) * _mm256_loadu_ps(b->signs + 8 * codes[i]));
}

INLINE void blocks(const Block *block, const uint8_t *data, int64_t count, void *out, int kind, int dtype) {
    const Block b = *block; /* a copy, which stores to `out` cannot change */
    const int low_bits = b.widths[CODE] & 15, high_bits = b.widths[CODE] >> 4 & 15;
    const __m256i low_mask = _mm256_set1_epi32((1 << low_bits) - 1), shift = _mm256_set1_epi32(low_bits);
    const __m256i high_mask = _mm256_set1_epi32((1 << high_bits) - 1);
    const __m256i flip = _mm256_set1_epi32(b.flip), bias = _mm256_set1_epi32(b.bias);
    const __m256 first = kind == TABLE_OF_16 ? _mm256_loadu_ps(b.values) : _mm256_setzero_ps();
    const __m256 second = kind == TABLE_OF_16 ? _mm256_loadu_ps(b.values + 8) : first;
    float scales[16], offsets[16], shared[256];
    for (int group = 0; group < 16; group++) offsets[group] = -0.0f; /* adding it changes no bit */

    for (int64_t at = 0; count--; data += b.nbytes) {
        read_factor(&b, data, SCALE_HALF, b.scales, scales);
        if (b.widths[OFFSET_HALF]) read_factor(&b, data, OFFSET_HALF, b.offsets, offsets);
        if (kind == SHARED_CODES) read_shared_codes(block, data, shared);
        for (int group = 0, value = 0; value < b.count; group++) {
            __m256 scale = _mm256_set1_ps(scales[group]), offset = _mm256_set1_ps(offsets[group]), x[2];
            for (int end = value + b.group; value < end; at += 16) {
#pragma GCC unroll 2
                for (int half = 0; half < 2; half++, value += 8) {
                    unsigned low = b.starts[CODE][0][value], high = b.starts[CODE][1][value];
                    if (kind == SHARED_CODES) {
                        x[half] = _mm256_loadu_ps(shared + value);
                    } else if (kind == TABLE_OF_16) {
                        x[half] = look_up_16(first, second, read_8(data, low, low_mask));
                    } else {
                        __m256i codes = read_8(data, low, low_mask), top = flip;
                        if (kind == TWO_FIELDS) top = _mm256_sllv_epi32(read_8(data, high, high_mask), shift);
                        if (kind == HIGH_BIT_STRING) {
                            top = _mm256_srlv_epi32(_mm256_set1_epi32(data[high / 8]), LANES);
                            top = _mm256_sllv_epi32(_mm256_and_si256(top, high_mask), shift);
                        }
                        x[half] = _mm256_cvtepi32_ps(_mm256_sub_epi32(_mm256_xor_si256(codes, top), bias));
                    }
                    x[half] = _mm256_fmadd_ps(x[half], scale, offset); /* with an offset, the product is exact */
                }
                store_16(out, at, x, dtype);
            }
        }
    }
}

INLINE __m256 of_group(const float *numbers, const Rows *r, int64_t row, int64_t group, int64_t column, int plain) {
    numbers += row * r->groups;
    if (plain || !r->group_index) return _mm256_set1_ps(numbers[group]);
    return _mm256_i32gather_ps(numbers, LOAD(r->group_index + column), 4);
}

/* `plain` rows have groups that are runs, and no more than scales and zeros. */
INLINE void rows(const Rows r, int64_t row, int64_t stop, void *out, int plain, int dtype) {
    const __m256 first = _mm256_loadu_ps(r.values), second = _mm256_loadu_ps(r.values + 8);
    const __m256i across = _mm256_slli_epi32(_mm256_xor_si256(LANES, _mm256_set1_epi32(r.packing == HIGH_FIRST)), 2);
    const int is_down = r.packing == DOWN_WORDS;
    for (; row < stop; row++) {
        const uint8_t *data = r.codes + (is_down ? row / 8 : row) * r.row_bytes;
        const __m256i shifts = is_down ? _mm256_set1_epi32(4 * r.nibble_of_row[row % 8]) : across;
        for (int64_t group = 0, column = 0; column < r.columns; group++) {
            int64_t end = column + r.group < r.columns ? column + r.group : r.columns;
            while (column < end) {
                __m256 x[2];
#pragma GCC unroll 2
                for (int half = 0; half < 2; half++, column += 8) {
                    __m256i words = is_down ? LOAD(data + 4 * column)
                                            : _mm256_broadcastd_epi32(_mm_loadu_si32(data + (column >> 1)));
                    __m256 y = look_up_16(first, second, _mm256_srlv_epi32(words, shifts));
                    if (r.zeros) y = _mm256_sub_ps(y, of_group(r.zeros, &r, row, group, column, plain));
                    y = _mm256_mul_ps(y, of_group(r.scales, &r, row, group, column, plain));
                    if (!plain && r.offsets) y = _mm256_add_ps(y, of_group(r.offsets, &r, row, group, column, plain));
                    if (!plain && r.row_scales) { /* a NaN in the second operand stays */
                        y = _mm256_round_ps(y, _MM_FROUND_TO_NEAREST_INT);
                        y = _mm256_min_ps(_mm256_set1_ps(127), _mm256_max_ps(_mm256_set1_ps(-127), y));
                        y = _mm256_mul_ps(y, _mm256_set1_ps(r.row_scales[row]));
                    }
                    x[half] = y;
                }
                store_16(out, row * r.columns + column - 16, x, dtype);
            }
        }
    }
}

/* Plain rows in long groups, to 16 bits: round a group's sixteen values once, and shuffle their bytes. */
INLINE void rows_by_table(const Rows r, int64_t row, int64_t stop, int16_t *out, int dtype) {
    const __m256i apart = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15));
    const __m256 first = _mm256_loadu_ps(r.values), second = _mm256_loadu_ps(r.values + 8);
    for (out += row * r.columns; row < stop; row++) {
        const __m128i *data = (const __m128i *)(r.codes + row * r.row_bytes);
        for (int64_t group = row * r.groups; group < (row + 1) * r.groups; group++) {
            __m256 zero = _mm256_set1_ps(r.zeros ? r.zeros[group] : 0), scale = _mm256_set1_ps(r.scales[group]);
            __m256 values[2] = {(first - zero) * scale, (second - zero) * scale};
            __m256i table = _mm256_shuffle_epi8(to_halves(values, dtype), apart);
            __m256i lows = _mm256_permute4x64_epi64(table, 0x88), highs = _mm256_permute4x64_epi64(table, 0xDD);
            for (int64_t left = r.group; left; left -= 32, out += 32) {
                __m256i pairs = _mm256_cvtepu8_epi16(_mm_shuffle_epi32(_mm_loadu_si128(data++), 0xD8));
                __m256i codes = r.packing == HIGH_FIRST ? _mm256_srli_epi16(pairs, 4) | _mm256_slli_epi16(pairs, 8)
                                                        : pairs | _mm256_slli_epi16(pairs, 4);
                codes = _mm256_and_si256(codes, _mm256_set1_epi8(15)); /* a byte each */
                __m256i low = _mm256_shuffle_epi8(lows, codes), high = _mm256_shuffle_epi8(highs, codes);
                _mm256_storeu_si256((__m256i *)out, _mm256_unpacklo_epi8(low, high));
                _mm256_storeu_si256((__m256i *)out + 1, _mm256_unpackhi_epi8(low, high));
            }
        }
    }
}

/* Each kind and dtype gets a loop of its own, without the others' branches. */
#define FOR_DTYPE(loop, ...)                                 \
    (dtype == FLOAT32    ? loop(__VA_ARGS__, FLOAT32)        \
     : dtype == BFLOAT16 ? loop(__VA_ARGS__, BFLOAT16)       \
                         : loop(__VA_ARGS__, FLOAT16))
#define KIND(kind) case kind: FOR_DTYPE(blocks, b, data, stop - start, out, kind); break

void decode_blocks(const Block *b, const uint8_t *data, void *out, int dtype, int64_t start, int64_t stop) {
    data += start * b->nbytes;
    out = (char *)out + start * b->count * (dtype == FLOAT32 ? 4 : 2);
    switch (b->kind) {
        KIND(ONE_FIELD);
        KIND(TWO_FIELDS);
        KIND(HIGH_BIT_STRING);
        KIND(TABLE_OF_16);
        KIND(SHARED_CODES);
    }
}

void decode_rows(const Rows *r, void *out, int dtype, int64_t start, int64_t stop) {
    if (r->group_index || r->offsets || r->row_scales)
        FOR_DTYPE(rows, *r, start, stop, out, 0);
    else if (dtype != FLOAT32 && r->packing != DOWN_WORDS && r->group % 32 == 0 && r->columns % r->group == 0)
        rows_by_table(*r, start, stop, out, dtype);
    else
        FOR_DTYPE(rows, *r, start, stop, out, 1);
}
