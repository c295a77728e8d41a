// For each survivor of NMS, a row in pinned host memory: its box in network pixels, then its keypoints or angle.
// The grid is (any number, pictures).
#include <cuda_fp16.h>

#include "outputs.cuh"

extern "C" __global__ void gather(const Kept* __restrict__ all_kept, const Section* __restrict__ section,
                                  int first_extra, int extras, float* __restrict__ rows) {
    int picture = blockIdx.y, width = 4 + extras;
    const Kept& kept = all_kept[picture];
    rows += (size_t)picture * MAX_DETECTIONS * width;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < kept.count * width; i += gridDim.x * blockDim.x) {
        int survivor = i / width, column = i % width;
        rows[i] = column < 4 ? ((const float*)&kept.boxes[survivor])[column]
                             : field_of(*section, picture, kept.box_ids[survivor], first_extra + column - 4);
    }
}
