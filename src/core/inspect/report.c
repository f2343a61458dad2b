/* The memory report. */
#include "core/base/counters.h"
#include "core/base/error.h"
#include "core/device/device.h"

#include <inttypes.h>
#include <stdio.h>

static const char *const kind_names[] = {"parameters", "buffers", "optimizer state",
                                         "gradients",  "kept",    "saved for backward",
                                         "temporary",  "pooled"};

int64_t loft_live_bytes(void) {
    return lf_counter_read(LF_COUNTER_LIVE).bytes;
}

int64_t loft_graph_nodes(void) {
    return lf_counter_read(LF_COUNTER_NODES).count;
}

static loft_memory_row read_row(const char *name, int counter) {
    lf_counter_reading reading = lf_counter_read(counter);
    return (loft_memory_row){name, reading.bytes, reading.peak, reading.count};
}

loft_memory_report loft_memory_snapshot(void) {
    loft_memory_report report = {.live = read_row("live", LF_COUNTER_LIVE),
                                 .values = lf_counter_read(LF_COUNTER_VALUES).count,
                                 .graph_nodes = loft_graph_nodes(),
                                 .handles = lf_counter_read(LF_COUNTER_HANDLES).count,
                                 .device_count = lf_device_count(),
                                 .kind_count = LOFT_MEMORY_POOLED + 1};
    for (int kind = 0; kind < report.kind_count; kind++)
        report.kinds[kind] =
            read_row(kind_names[kind],
                     kind == LOFT_MEMORY_POOLED ? LF_COUNTER_POOLED : LF_COUNTER_KINDS + kind);
    for (int device = 0; device < report.device_count; device++) {
        lf_backend *backend = lf_backend_of(device);
        lf_usage usage = backend->usage ? backend->usage(backend) : (lf_usage){0};
        loft_memory_row *pooled = &report.kinds[LOFT_MEMORY_POOLED];
        report.devices[device] = read_row(backend->name, LF_COUNTER_DEVICES + device);
        pooled->bytes += usage.cached_bytes;
        pooled->peak_bytes += usage.cached_bytes;
        pooled->blocks += usage.cached_blocks;
    }
    for (int owner = 0; lf_owner_name(owner); owner++) {
        report.owners[owner] = read_row(lf_owner_name(owner), LF_COUNTER_OWNERS + owner);
        report.owner_count++;
    }
    return report;
}

/* Rows keep their places from one snapshot to the next, and unused ones are zero. */
static void subtract(loft_memory_row *rows, const loft_memory_row *before, int count) {
    for (int i = 0; i < count; i++) {
        rows[i].bytes -= before[i].bytes;
        rows[i].blocks -= before[i].blocks;
    }
}

loft_memory_report loft_memory_difference(const loft_memory_report *before,
                                          const loft_memory_report *after) {
    if (!before || !after) {
        LF_FAIL(ARGUMENT, "a snapshot is null");
        return (loft_memory_report){0};
    }
    loft_memory_report change = *after;
    subtract(&change.live, &before->live, 1);
    subtract(change.devices, before->devices, change.device_count);
    subtract(change.kinds, before->kinds, change.kind_count);
    subtract(change.owners, before->owners, change.owner_count);
    change.values -= before->values;
    change.graph_nodes -= before->graph_nodes;
    change.handles -= before->handles;
    return change;
}

static void print_rows(const char *title, const loft_memory_row *rows, int count, FILE *stream) {
    fprintf(stream, "%-42s %14s %14s %9s\n", title, "bytes", "peak bytes", "blocks");
    for (const loft_memory_row *row = rows; row < rows + count; row++)
        if (row->bytes || row->peak_bytes || row->blocks)
            fprintf(stream, "  %-40s %14" PRId64 " %14" PRId64 " %9" PRId64 "\n", row->name,
                    row->bytes, row->peak_bytes, row->blocks);
}

loft_status loft_memory_print(const loft_memory_report *report, FILE *stream) {
    LF_ENTER();
    if (!report)
        return LF_FAIL(ARGUMENT, "the report is null");
    if (!lf_check_stream(stream))
        return lf_status();
    print_rows("by device", report->devices, report->device_count, stream);
    print_rows("by kind", report->kinds, report->kind_count, stream);
    print_rows("by owner", report->owners, report->owner_count, stream);
    fprintf(stream, "%" PRId64 " values, %" PRId64 " graph nodes, %" PRId64 " handles\n",
            report->values, report->graph_nodes, report->handles);
    return lf_finish_stream(stream);
}

void loft_memory_reset_peak(void) {
    lf_counters_reset_peaks();
}
