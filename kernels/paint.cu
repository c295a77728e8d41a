// A frame and its list of shapes to the painted, upright picture, one thread a pixel, in blocks of 32 by 8.
// rtyolo/outputs/draw/shapes.py says what each shape is, and table.py packs them, field for field.
#include "job.cuh"

constexpr int COLUMNS = 32, ROWS = 8, THREADS = COLUMNS * ROWS;
constexpr int TINT = 96, SAMPLES = 4, FRACTION_BITS = 14;

enum Kind { BLUR, MASK, OUTLINE, WORD, LINE };

struct Stencil { int left, top, columns, rows; };
struct Run { int steep, start, slope, thickness; };

struct Shape {
    int kind;
    int left, top, right, bottom;
    int ink;   // a byte for each channel
    int extra; // a blur's cell, a mask's edge, an outline's stroke, a word's letters' ink, or a line's group
    int data;  // where its stencil or its word starts in the store; -1 for none
    union { Stencil stencil; Run run; };
    double across, down;  // a stencil's cells for each pixel
};

struct Frame {
    Channel channels[3];
    int shapes, unused;
};

static_assert(sizeof(Shape) == 64 && sizeof(Frame) == 104, "table.py packs these sizes");

__device__ inline int part(int ink, int channel) { return ink >> 8 * channel & 255; }
__device__ inline int mix(int under, int ink, int cover) { return (under * (256 - cover) + ink * cover + 128) >> 8; }

__device__ inline int pixel(const Channel& channel, int x, int y) {
    return channel.origin[min(y, channel.height - 1) * channel.down + min(x, channel.width - 1) * channel.across];
}

__device__ inline int mosaic(const Channel& channel, int x, int y, int cell) {
    int step = cell / SAMPLES, left = (x & -cell) + step / 2, top = (y & -cell) + step / 2, sum = 0;
    for (int i = 0; i < SAMPLES * SAMPLES; i++) sum += pixel(channel, left + i % SAMPLES * step, top + i / SAMPLES * step);
    return sum / (SAMPLES * SAMPLES);
}

struct Between { int first, second, weight; };

__device__ inline Between between(int position, double scale, int cells) {
    double centre = scale * (position + 0.5) - 0.5, before = floor(centre);
    return {max((int)before, 0), min((int)before + 1, cells - 1), (int)rint((centre - before) * 256)};
}

// Rounds as OpenCV's INTER_LINEAR_EXACT does.
__device__ inline bool inside(const Shape& shape, const unsigned char* store, int x, int y) {
    if (x < shape.left || x >= shape.right || y < shape.top || y >= shape.bottom) return false;
    const Stencil& stencil = shape.stencil;
    Between column = between(x - stencil.left, shape.across, stencil.columns);
    Between row = between(y - stencil.top, shape.down, stencil.rows);
    const unsigned char* above = store + shape.data + row.first * stencil.columns;
    const unsigned char* below = store + shape.data + row.second * stencil.columns;
    int upper = above[column.first] * (256 - column.weight) + above[column.second] * column.weight;
    int lower = below[column.first] * (256 - column.weight) + below[column.second] * column.weight;
    return (upper * (256 - row.weight) + lower * row.weight + 32768) >> 16 > 127;
}

// How much of the pixel the shape's ink covers, from 0 to 256.
__device__ inline int cover_of(const Shape& shape, const unsigned char* store, int x, int y) {
    int reach = shape.extra;
    if (shape.kind == MASK) {
        if (!inside(shape, store, x, y)) return 0;
        bool core = inside(shape, store, x - reach, y) && inside(shape, store, x + reach, y) &&
                    inside(shape, store, x, y - reach) && inside(shape, store, x, y + reach);
        return core ? TINT : 256;
    }
    if (shape.kind == OUTLINE) {
        return min(min(x - shape.left, shape.right - 1 - x), min(y - shape.top, shape.bottom - 1 - y)) < reach ? 256 : 0;
    }
    if (shape.kind == LINE) {
        const Run& run = shape.run;
        int step = run.steep ? y - shape.top : x - shape.left, across = run.steep ? x : y;
        int low = (run.start + step * run.slope) >> (FRACTION_BITS - 8);
        return max(min(low + (run.thickness >> (FRACTION_BITS - 8)), (across + 1) * 256) - max(low, across * 256), 0);
    }
    return shape.kind == WORD || shape.data < 0 || inside(shape, store, x, y) ? 256 : 0;
}

// `store` holds the words, and from `start` the frame and its shapes. With `yuv`, `painted` is NV12; else BGR.
extern "C" __global__ void __launch_bounds__(THREADS)
paint(const unsigned char* __restrict__ store, int start, unsigned char* __restrict__ painted, int yuv) {
    __shared__ unsigned near[THREADS / 32];
    const Frame& frame = *(const Frame*)(store + start);
    const Shape* shapes = (const Shape*)(&frame + 1);
    int width = frame.channels[0].width, height = frame.channels[0].height;
    int left = blockIdx.x * COLUMNS, top = blockIdx.y * ROWS, x = left + threadIdx.x, y = top + threadIdx.y;
    bool seen = x < width && y < height;
    int channels = yuv && (x | y) & 1 ? 1 : 3;

    // `under` is what lay there before this group of lines, which don't blend with each other.
    int value[3], under[3] = {0, 0, 0}, group = -1;
    bool solid = false;
#pragma unroll
    for (int c = 0; c < 3; c++) value[c] = c < channels ? pixel(frame.channels[c], x >> (c ? yuv : 0), y >> (c ? yuv : 0)) : 0;

    for (int first = 0; first < frame.shapes; first += THREADS) {
        // Each thread asks of one shape whether it touches the block, so that a pixel only visits those.
        int mine = first + threadIdx.y * COLUMNS + threadIdx.x;
        bool touches = mine < frame.shapes && shapes[mine].left < left + COLUMNS && shapes[mine].right > left &&
                       shapes[mine].top < top + ROWS && shapes[mine].bottom > top;
        unsigned votes = __ballot_sync(0xffffffffu, touches);
        if (threadIdx.x == 0) near[threadIdx.y] = votes;
        __syncthreads();

        for (int row = 0; seen && row < THREADS / 32; row++) {
            for (unsigned rest = near[row]; rest; rest &= rest - 1) {
                const Shape& shape = shapes[first + row * 32 + __popc(~rest & (rest - 1))];
                if (x < shape.left || x >= shape.right || y < shape.top || y >= shape.bottom) continue;
                int cover = cover_of(shape, store, x, y);
                bool joins = shape.kind == LINE && shape.extra == group;
                if (!cover || (joins && solid && cover < 256)) continue;
                group = shape.kind == LINE ? shape.extra : -1;
                solid = cover == 256;
#pragma unroll
                for (int c = 0; c < 3; c++) {
                    if (c >= channels) continue;
                    int shift = c ? yuv : 0, ink = part(shape.ink, c);
                    if (shape.kind == BLUR) ink = mosaic(frame.channels[c], x >> shift, y >> shift, shape.extra >> shift);
                    if (shape.kind == WORD && !shift) {
                        int letter = store[shape.data + (y - shape.top) * (shape.right - shape.left) + x - shape.left];
                        ink = mix(ink, part(shape.extra, c), letter + (letter >> 7));
                    }
                    if (!joins) under[c] = value[c];
                    value[c] = mix(under[c], ink, cover);
                }
            }
        }
        __syncthreads();
    }

    if (!seen) return;
    size_t at = (size_t)y * width + x;
    if (!yuv) {
        painted[3 * at] = value[0], painted[3 * at + 1] = value[1], painted[3 * at + 2] = value[2];
        return;
    }
    painted[at] = value[0];
    if (channels == 3) {
        unsigned char* chroma = painted + (size_t)width * height + (size_t)(y / 2) * ((width + 1) & ~1) + x;
        chroma[0] = value[1], chroma[1] = value[2];
    }
}
