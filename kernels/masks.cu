// Each survivor's weighted sum of the prototypes, only in the window of cells around its box.
// The windows' cells are numbered end to end, and one page of them goes straight to pinned host memory.
// The grid is (any number, pictures). rtyolo/detect/cpu/shapes.py is the same in NumPy.
#include <cuda_fp16.h>

#include "outputs.cuh"

// As slices. rtyolo/detect/gpu/shapes.py reads it.
struct alignas(16) Window {
    int x1, y1, x2, y2;
};

// The cell whose centre is the last at or before this coordinate.
__device__ inline float cell_before(float coordinate, float scale) { return floorf(coordinate * scale - 0.5f); }

__device__ inline int clamp(float cell, int low, int high) { return (int)fminf(fmaxf(cell, low), high); }

extern "C" __global__ void masks(const Kept* __restrict__ all_kept, const Section* __restrict__ section,
                                 int first_weight, int weights, const void* __restrict__ prototypes, int is_half,
                                 int columns, int rows, float scale_x, float scale_y, int first_picture, int page,
                                 int page_cells, Window* __restrict__ windows, float* __restrict__ logits) {
    int picture = first_picture + blockIdx.y;
    int me = blockIdx.x * blockDim.x + threadIdx.x, threads = gridDim.x * blockDim.x;
    const Kept& kept = all_kept[picture];
    long long plane = (long long)rows * columns;

    // Every thread walks the whole list, which is cheaper than a second launch to sum the windows' sizes.
    long long start = -(long long)page * page_cells, next = me;
    for (int survivor = 0, count = kept.count; survivor < count; survivor++) {
        float4 box = kept.boxes[survivor];
        Window window;
        window.x1 = clamp(cell_before(box.x, scale_x), 0, columns - 1);
        window.y1 = clamp(cell_before(box.y, scale_y), 0, rows - 1);
        window.x2 = clamp(cell_before(box.z, scale_x) + 1, window.x1, columns - 1) + 1;
        window.y2 = clamp(cell_before(box.w, scale_y) + 1, window.y1, rows - 1) + 1;
        if (me == survivor) windows[(size_t)picture * MAX_DETECTIONS + survivor] = window;

        int width = window.x2 - window.x1;
        long long end = start + width * (window.y2 - window.y1);
        for (; next < end && next < page_cells; next += threads) {
            int cell = (int)(next - start), box_id = kept.box_ids[survivor];
            long long at = picture * plane * weights + (window.y1 + cell / width) * columns + window.x1 + cell % width;
            float sum = 0;
#pragma unroll 8
            for (int weight = 0; weight < weights; weight++) {
                sum += field_of(*section, picture, box_id, first_weight + weight) *
                       value_at(prototypes, is_half, at + weight * plane);
            }
            logits[(size_t)picture * page_cells + next] = sum;
        }
        start = end;
    }
}
