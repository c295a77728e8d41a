// Where the network's outputs lie, and which of their boxes NMS has kept. It needs cuda_fp16.h.
#ifndef RTYOLO_OUTPUTS_CUH
#define RTYOLO_OUTPUTS_CUH

// A run of boxes that decode alike, such as one anchor of one head. rtyolo/detect/gpu/sections.py packs it.
struct Section {
    const void* values;
    long long picture_step;    // steps are in values, not bytes
    int box_step, field_step;
    int is_half;
    int first_box, boxes;      // first_box counts the boxes of the sections before
    int columns;
    float stride, anchor_width, anchor_height, scale_x_y;
    int new_coords;
    int unused;
};

static_assert(sizeof(Section) == 64, "sections.py packs 64 bytes");

__device__ inline float value_at(const void* values, int is_half, long long at) {
    return is_half ? (float)((const __half*)values)[at] : ((const float*)values)[at];
}

// Layouts with extra fields have one section, so a box's number is also its place there.
__device__ inline float field_of(const Section& section, int picture, long long box, long long field) {
    long long at = picture * section.picture_step + box * section.box_step + field * section.field_step;
    return value_at(section.values, section.is_half, at);
}

constexpr int MAX_DETECTIONS = 3000;

// One picture's survivors, best first, in network pixels.
struct Kept {
    float4 boxes[MAX_DETECTIONS];
    int class_ids[MAX_DETECTIONS];
    unsigned box_ids[MAX_DETECTIONS];  // each one's place among the network's boxes
    int count;
};

static_assert(sizeof(Kept) == 72016, "stages.py allocates this size");

#endif
