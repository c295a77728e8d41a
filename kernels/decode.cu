// A network's outputs to candidates, for every layout and all heads in one launch, one thread a box.
// The grid is (boxes, sections, pictures). rtyolo/detect/cpu/decode.py is the same in NumPy.
#include <cuda_fp16.h>

#include "job.cuh"
#include "outputs.cuh"

enum Layout { DARKNET, YOLOV5, YOLOV8, YOLOX, FINAL };  // in the order of description.Layout

constexpr float MAX_COORDINATE = 1e9f;
constexpr int CLASSES_AT_ONCE = 16;

// One box's numbers, by field.
template <typename Value>
struct Fields {
    const Value* first;
    long long step;
    __device__ float operator[](int field) const { return (float)first[field * step]; }
};

__device__ inline float sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }

// x1, y1, x2, y2 in network pixels, from a box's first four fields.
__device__ inline float4 corners(int layout, bool rotated, const Section& section, int cell, float x, float y, float w,
                                 float h) {
    if (layout == FINAL && !rotated) return make_float4(x, y, w, h);
    float column = cell % section.columns, row = cell / section.columns;
    if (layout == DARKNET) {
        float s = section.scale_x_y;
        x = (column + ((section.new_coords ? x : sigmoid(x)) * s - (s - 1) / 2)) * section.stride;
        y = (row + ((section.new_coords ? y : sigmoid(y)) * s - (s - 1) / 2)) * section.stride;
        w = section.anchor_width * (section.new_coords ? (2 * w) * (2 * w) : expf(w));
        h = section.anchor_height * (section.new_coords ? (2 * h) * (2 * h) : expf(h));
    } else if (layout == YOLOX) {
        x = (x + column) * section.stride;
        y = (y + row) * section.stride;
        w = expf(w) * section.stride;
        h = expf(h) * section.stride;
    }
    return make_float4(x - w / 2, y - h / 2, x + w / 2, y + h / 2);
}

// False for NaN too.
__device__ inline bool is_sane(float4 box) {
    return fabsf(box.x) <= MAX_COORDINATE && fabsf(box.y) <= MAX_COORDINATE && fabsf(box.z) <= MAX_COORDINATE &&
           fabsf(box.w) <= MAX_COORDINATE;
}

// Where one box's candidates go. `keys` has room for every possible one, so none is ever turned away.
struct Candidates {
    Job& job;
    Key* keys;
    unsigned first_index;

    __device__ void add(int class_id, float score) const {
        if (!isfinite(score) || (job.wanted && !job.wanted[class_id])) return;
        keys[atomicAdd(&job.candidates, 1u)] = make_key(score, first_index + class_id);
    }
};

template <typename Value>
__device__ inline void decode_box(const Section& section, int cell, int layout, int classes, int multi_label,
                                  int angle_field, float4& box_out, const Candidates& candidates) {
    long long start = blockIdx.z * section.picture_step + (long long)cell * section.box_step;
    Fields<Value> fields = {(const Value*)section.values + start, section.field_step};
    bool raw = layout == DARKNET && !section.new_coords;
    float conf = candidates.job.conf;

    float objectness = 1;
    if (layout != YOLOV8) {
        objectness = raw ? sigmoid(fields[4]) : fields[4];
        if (!(objectness > conf)) return;
    }
    float4 box = corners(layout, angle_field, section, cell, fields[0], fields[1], fields[2], fields[3]);
    if (!is_sane(box) || (angle_field && !isfinite(fields[angle_field]))) return;
    box_out = box;

    if (layout == FINAL) {
        if (fields[5] >= 0 && fields[5] < classes) candidates.add((int)fields[5], objectness);
        return;
    }
    int first_class = layout == YOLOV8 ? 4 : 5, best_class = -1;
    float best = conf;
    for (int group = 0; group < classes; group += CLASSES_AT_ONCE) {
        // Loading a group before using any of it lets the loads overlap.
        float values[CLASSES_AT_ONCE];
#pragma unroll
        for (int i = 0; i < CLASSES_AT_ONCE; i++) values[i] = fields[first_class + min(group + i, classes - 1)];
#pragma unroll
        for (int i = 0; i < CLASSES_AT_ONCE; i++) {
            float score = (raw ? sigmoid(values[i]) : values[i]) * objectness;
            if (group + i >= classes || !(score > best)) continue;
            if (multi_label) {
                candidates.add(group + i, score);
            } else {
                best = score;
                best_class = group + i;
            }
        }
    }
    if (best_class >= 0) candidates.add(best_class, best);
}

// `angle_field` is 0 unless the boxes are rotated.
extern "C" __global__ void decode(Job* jobs, const Section* __restrict__ sections, int layout, int classes,
                                  int multi_label, int angle_field, float4* __restrict__ boxes, unsigned boxes_each,
                                  Key* __restrict__ keys, unsigned keys_each) {
    const Section& section = sections[blockIdx.y];
    int cell = blockIdx.x * blockDim.x + threadIdx.x;
    if (cell >= section.boxes) return;
    unsigned box = section.first_box + cell;
    float4& box_out = boxes[(size_t)blockIdx.z * boxes_each + box];
    Candidates candidates = {jobs[blockIdx.z], keys + (size_t)blockIdx.z * keys_each, box * classes};
    if (section.is_half) decode_box<__half>(section, cell, layout, classes, multi_label, angle_field, box_out, candidates);
    else decode_box<float>(section, cell, layout, classes, multi_label, angle_field, box_out, candidates);
}
