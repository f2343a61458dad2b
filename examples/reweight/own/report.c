/* report.html: the top suspects, a summary by class, and the training's curves. */
#include "common/page.h"
#include "reweight/own/own.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum {
    MOST_PICTURES = 60,
    MOST_ROWS = 100
};

static void write_overview(FILE *file, const findings *f) {
    const study *s = f->study;
    fprintf(file,
            "\n<p><strong>%" PRId64 " of %" PRId64 " labels (%.1f%%) are more likely wrong than "
            "right.</strong> Counting the doubtful ones by their chances, about %.0f are wrong. "
            "<code>suspects.csv</code> ranks them all.</p>\n",
            f->flagged, s->N, 100 * (double)f->flagged / (double)s->N, f->expected);
    fprintf(file,
            "<p>Each label was judged by models that had not seen it. They predict %.1f%% of the "
            "labels, where guessing the commonest class gives %.1f%%. ",
            s->verdict.agreement, s->commonest);
    if (s->M > 0)
        fprintf(file, "%" PRId64 " clean examples showed them how far to trust the rest.</p>\n",
                s->M);
    else
        fputs(
            "There was no clean set, so most of each class's labels were taken to be right.</p>\n",
            file);
    if (is_guesswork(s))
        fputs("<p><strong>" GUESSWORK "</strong></p>\n", file);
}

static void write_card(FILE *file, const labelled_sets *sets, const suspect *each,
                       pixel_range range) {
    int64_t label = sets->data.labels[each->example];
    fputs("<figure>", file);
    write_picture(file, &sets->data, each->example, range);
    fputs("<figcaption>labelled ", file);
    write_element(file, "strong", class_name(sets->classes, label));
    if (each->suggested != label) {
        fputs("<br>suggested ", file);
        write_element(file, "strong", class_name(sets->classes, each->suggested));
    }
    fprintf(file, "<br>suspicion %.3f<br><span class=\"faint\">", each->suspicion);
    write_example_title(file, &sets->data, each->example);
    fputs("</span></figcaption></figure>\n", file);
}

static void write_row(FILE *file, const labelled_sets *sets, const suspect *each) {
    const example_set *data = &sets->data;
    fputs("<tr>", file);
    write_example_cell(file, data, each->example);
    write_element(file, "td", class_name(sets->classes, data->labels[each->example]));
    write_element(file, "td", class_name(sets->classes, each->suggested));
    fprintf(file, "<td>%.3f", each->suspicion);
    write_bar(file, each->suspicion);
    fputs("</td>", file);
    write_feature_cells(file, data, each->example);
    fputs("</tr>\n", file);
}

static void write_top_suspects(FILE *file, const findings *f) {
    const labelled_sets *sets = &f->study->sets;
    int64_t most = has_images(&sets->data) ? MOST_PICTURES : MOST_ROWS;
    int64_t count = sets->data.count < most ? sets->data.count : most;
    fprintf(file, "<h2>The %" PRId64 " most suspect examples</h2>\n", count);
    if (has_images(&sets->data)) {
        pixel_range range = range_of(&sets->data);
        fputs("<div class=\"cards\">\n", file);
        for (int64_t i = 0; i < count; i++)
            write_card(file, sets, &f->suspects[i], range);
        fputs("</div>\n", file);
        return;
    }
    fputs("<div class=\"wide\"><table>\n<tr><th>Example</th><th>Label</th><th>Suggested</th>"
          "<th>Suspicion</th>",
          file);
    write_feature_headings(file, &sets->data);
    fputs("</tr>\n", file);
    for (int64_t i = 0; i < count; i++)
        write_row(file, sets, &f->suspects[i]);
    fputs("</table></div>\n", file);
}

/* `moves` counts this label's examples by their suggested class. */
static void write_class(FILE *file, const labelled_sets *sets, int64_t label,
                        const int64_t *moves) {
    int64_t count = 0, clean = 0, usual = label == 0;
    for (int64_t other = 0; other < class_count(sets); other++) {
        count += moves[other];
        usual = other != label && moves[other] > moves[usual] ? other : usual;
    }
    for (int64_t i = 0; i < sets->clean.count; i++)
        clean += sets->clean.labels[i] == label;
    double share = (double)(count - moves[label]) / fmax((double)count, 1);
    fputs("<tr>", file);
    write_element(file, "td", class_name(sets->classes, label));
    fprintf(file,
            "<td class=\"number\">%" PRId64 "</td><td class=\"number\">%" PRId64
            "</td><td class=\"number\">%" PRId64 "</td><td class=\"number\">%.1f%%",
            count, clean, count - moves[label], 100 * share);
    write_bar(file, share);
    fputs("</td><td>", file);
    if (moves[usual] > 0) {
        write_html_text(file, class_name(sets->classes, usual));
        fprintf(file, " <span class=\"faint\">(%" PRId64 ")</span>", moves[usual]);
    }
    fputs("</td></tr>\n", file);
}

static void write_classes(FILE *file, const findings *f) {
    const study *s = f->study;
    int64_t *moves = allocate(s->K * s->K, sizeof *moves);
    if (!moves)
        return;
    for (const suspect *each = f->suspects; each < f->suspects + s->N; each++)
        moves[s->sets.data.labels[each->example] * s->K + each->suggested]++;
    fputs("<h2>By class</h2>\n<div class=\"wide\"><table>\n<tr><th>Label</th><th "
          "class=\"number\">Examples</th>"
          "<th class=\"number\">Clean examples</th><th class=\"number\">Likely wrong</th>"
          "<th class=\"number\">Share</th><th>Most often suggested</th></tr>\n",
          file);
    for (int64_t label = 0; label < s->K; label++)
        write_class(file, &s->sets, label, moves + label * s->K);
    fputs("</table></div>\n", file);
    free(moves);
}

static void write_training(FILE *file, const findings *f) {
    const study *s = f->study;
    fprintf(
        file,
        "<h2>The model</h2>\n<p>The model <code>%s</code> was trained for %" PRId64
        " iterations on %s, by the method <code>%s</code>. It fits %.1f%% of the given labels, and "
        "should not fit the wrong ones.",
        network_names[s->plan.network], s->plan.iterations, describe_inputs(&s->recipe, &s->x).text,
        method_names[method_of(s)], f->fitted);
    if (s->M > 0)
        fprintf(file, " It predicts %.1f%% of the clean set, which has guided it.",
                f->clean_accuracy);
    if (s->sets.test.count > 0)
        fprintf(file, " It predicts <strong>%.1f%%</strong> of %" PRId64 " test examples.",
                f->test_accuracy, s->sets.test.count);
    fputs("</p>\n", file);
    double room[2][MOST_POINTS];
    chart curves = progress_chart(f->log, "Accuracy during the training", room);
    curves.lines[0].name = "training batches, as labelled";
    write_chart(file, &curves);
}

void write_report(FILE *file, const void *contents) {
    const findings *f = contents;
    char title[sizeof(path)];
    snprintf(title, sizeof title, "Suspect labels in %s", f->study->sets.data.path);
    start_page(file, title);
    write_overview(file, f);
    write_top_suspects(file, f);
    write_classes(file, f);
    write_training(file, f);
    end_page(file);
}
