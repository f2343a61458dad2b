/* report.html: how far to trust the scores, and each query beside the examples that count most. */
#include "attribute/attribute.h"
#include "common/page.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum {
    SHOWN_QUERIES = 50,
    SHOWN_EXAMPLES = 5, /* of those that helped, and of those that hurt */
    SHOWN_RETRAININGS = 100
};

static int64_t shown_queries(const study *s) {
    return s->Q < SHOWN_QUERIES ? s->Q : SHOWN_QUERIES;
}

static void write_overview(FILE *file, const findings *f) {
    const study *s = f->study;
    fputc('\n', file);
    for (size_t i = 0; i < json_array_size(f->warnings); i++) {
        fputs("<p class=\"warning\">", file);
        write_html_text(file, json_string_value(json_array_get(f->warnings, i)));
        fputs("</p>\n", file);
    }
    fprintf(file,
            "<p>The model <code>%s</code> was trained for %" PRId64 " steps on %" PRId64
            " examples (%s), and gets %.1f%% of them right. An example's <em>score</em> is about "
            "how much it has added to a query's loss",
            network_names[s->settings->network], s->steps, s->N,
            describe_inputs(&s->recipe, &s->x).text, s->accuracy);
    if (s->settings->window)
        fprintf(file, " in the last %" PRId64 " steps", s->settings->window);
    fputs(". So one with a <span class=\"good\">negative score has helped</span>, and one with a "
          "<span class=\"bad\">positive score has hurt</span>. <code>scores.csv</code> has them "
          "all.</p>\n<p>",
          file);
    if (!isnan(f->smoothness))
        fprintf(file,
                "The training's smoothness is <strong>%.4f</strong>, where %g or more is good. ",
                f->smoothness, LOFT_LEAST_SMOOTHNESS);
    if (!isnan(f->mean_lds))
        fprintf(file,
                "The scores' <a href=\"#check\">rank correlation with real retraining</a> is "
                "<strong>%.3f</strong>.",
                f->mean_lds);
    else if (s->settings->check == 0)
        fputs("To test the scores by retraining, add <code>--resume --check 20</code>.", file);
    fputs("</p>\n", file);
}

/* The examples whose scores are furthest from 0 on one side, the furthest first. */
typedef struct extremes {
    const char *name, *colour;
    int sign, count;
    int64_t examples[SHOWN_EXAMPLES + 1];
} extremes;

static void find_extremes(extremes *e, const float *scores, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        if (scores[i] * (float)e->sign <= 0)
            continue;
        int place = e->count;
        for (; place > 0 && fabsf(scores[e->examples[place - 1]]) < fabsf(scores[i]); place--)
            e->examples[place] = e->examples[place - 1];
        e->examples[place] = i;
        e->count += e->count < SHOWN_EXAMPLES;
    }
}

typedef struct section {
    const study *study;
    int64_t query;
    const char *class_name; /* that the query's loss is for */
    const float *scores;
    extremes sides[2];
} section;

static const char *label_of(const study *s, int64_t example) {
    return class_name(s->sets.classes, s->data->labels[example]);
}

static void start_card(FILE *file, const example_set *set, int64_t example, pixel_range range) {
    fputs("<figure>", file);
    write_picture(file, set, example, range);
    fputs("<figcaption>", file);
}

static void end_card(FILE *file, const example_set *set, int64_t example, const char *label) {
    write_html_text(file, label);
    fputs("<br><span class=\"faint\">", file);
    write_example_title(file, set, example);
    fputs("</span></figcaption></figure>\n", file);
}

/* The ranges are the data's and the queries'. */
static void write_pictures(FILE *file, const section *part, const pixel_range ranges[2]) {
    const study *s = part->study;
    fputs("<div class=\"strip\">\n", file);
    start_card(file, s->queries, part->query, ranges[1]);
    fputs("<strong>the query</strong><br><br>", file);
    end_card(file, s->queries, part->query, part->class_name);
    for (const extremes *side = part->sides; side < part->sides + 2; side++) {
        for (const int64_t *each = side->examples; each < side->examples + side->count; each++) {
            start_card(file, s->data, *each, ranges[0]);
            fprintf(file, "<strong class=\"%s\">%s<br>%+.3g</strong><br>", side->colour, side->name,
                    part->scores[*each]);
            end_card(file, s->data, *each, label_of(s, *each));
        }
    }
    fputs("</div>\n", file);
}

static void write_headings(FILE *file, const example_set *set, const char *first) {
    fprintf(file, "<tr><th>%s</th><th>Example</th><th>Label</th>", first);
    write_feature_headings(file, set);
    fputs("</tr>\n", file);
}

static void end_row(FILE *file, const example_set *set, int64_t example, const char *label) {
    write_example_cell(file, set, example);
    write_element(file, "td", label);
    write_feature_cells(file, set, example);
    fputs("</tr>\n", file);
}

/* The queries have headings of their own, since their columns can be in another order. */
static void write_rows(FILE *file, const section *part) {
    const study *s = part->study;
    fputs("<div class=\"wide\"><table>\n", file);
    write_headings(file, s->queries, "");
    fputs("<tr><td><strong>the query</strong></td>", file);
    end_row(file, s->queries, part->query, part->class_name);
    write_headings(file, s->data, "Score");
    for (const extremes *side = part->sides; side < part->sides + 2; side++) {
        for (const int64_t *each = side->examples; each < side->examples + side->count; each++) {
            fprintf(file, "<tr><td><strong class=\"%s\">%s %+.3g</strong></td>", side->colour,
                    side->name, part->scores[*each]);
            end_row(file, s->data, *each, label_of(s, *each));
        }
    }
    fputs("</table></div>\n", file);
}

static void write_query(FILE *file, const findings *f, int64_t query, const pixel_range *ranges) {
    const study *s = f->study;
    int64_t explained = explained_class(s, query), predicted = s->predictions[query];
    section part = {s,
                    query,
                    class_name(s->sets.classes, explained),
                    s->scores + query * s->N,
                    {{"helped", "good", -1}, {"hurt", "bad", 1}}};
    find_extremes(&part.sides[0], part.scores, s->N);
    find_extremes(&part.sides[1], part.scores, s->N);
    fprintf(file, "<h2>Query %" PRId64 "</h2>\n<p>The model predicts ", query + 1);
    write_element(file, "strong", class_name(s->sets.classes, predicted));
    if (predicted != explained) {
        fputs(", and the label is ", file);
        write_element(file, "strong", part.class_name);
    }
    fprintf(file, ". It gives %s a chance of %.1f%%, which is a loss of %.3g.",
            predicted == explained ? "that" : "the label", 100 * exp(-s->losses[query]),
            s->losses[query]);
    if (!isnan(f->lds[query]))
        fprintf(file, " <span class=\"faint\">LDS %.3f</span>", f->lds[query]);
    fputs("</p>\n", file);
    if (f->saturated[query])
        fputs("<p class=\"warning\">This loss has saturated, so its scores predict nothing.</p>\n",
              file);
    if (ranges)
        write_pictures(file, &part, ranges);
    else
        write_rows(file, &part);
}

static void write_queries(FILE *file, const findings *f) {
    const study *s = f->study;
    pixel_range ranges[2];
    for (int i = 0; i < 2 && has_images(s->data); i++)
        ranges[i] = range_of(i == 0 ? s->data : s->queries);
    for (int64_t query = 0; query < shown_queries(s); query++)
        write_query(file, f, query, has_images(s->data) ? ranges : NULL);
    if (shown_queries(s) < s->Q)
        fprintf(file, "<p>The other %" PRId64 " queries are in <code>scores.csv</code>.</p>\n",
                s->Q - shown_queries(s));
}

static void write_changes(FILE *file, const study *s) {
    int64_t M = s->settings->check < SHOWN_RETRAININGS ? s->settings->check : SHOWN_RETRAININGS;
    int64_t Q = shown_queries(s);
    double *predicted = allocate(2 * M * Q, sizeof *predicted), ends[2] = {0, 0};
    if (!predicted)
        return;
    double *actual = predicted + M * Q;
    for (int64_t i = 0; i < M * Q; i++) {
        const double *change = s->changes + i / Q * 2 * s->Q + i % Q;
        predicted[i] = change[0];
        actual[i] = change[s->Q];
        ends[0] = fmin(ends[0], predicted[i]);
        ends[1] = fmax(ends[1], predicted[i]);
    }
    write_chart(file, &(chart){"Changes of the queries' losses",
                               "predicted by the scores",
                               "after real retraining",
                               {{"a query in a retraining", predicted, actual, (int)(M * Q), DOTS},
                                {"a perfect prediction", ends, ends, 2, DASHED}}});
    free(predicted);
}

static void write_check(FILE *file, const findings *f) {
    const study *s = f->study;
    fprintf(file,
            "<h2 id=\"check\">Predicted and true changes</h2>\n<p>The model was trained %" PRId64
            " more times, each without a random %" PRId64 " of the examples.",
            s->settings->check, dropped_count(s));
    if (!isnan(f->mean_lds))
        fprintf(
            file,
            " The rank correlation of the predicted and the true changes of a query's loss, its "
            "LDS, is %.3f on average and %.3f at worst. For the median query, the true changes "
            "are %.3g times the predicted ones.",
            f->mean_lds, f->worst_lds, f->slope);
    fputs("</p>\n", file);
    write_changes(file, s);
}

void write_report(FILE *file, const void *contents) {
    const findings *f = contents;
    char title[sizeof(path)];
    snprintf(title, sizeof title, "What helped and what hurt in %s", f->study->data->path);
    start_page(file, title);
    write_overview(file, f);
    write_queries(file, f);
    if (f->study->settings->check > 0)
        write_check(file, f);
    end_page(file);
}
