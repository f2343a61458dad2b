/* loft-maml: the experiments of Finn, Abbeel and Levine (2017), with MAML or one of its relatives.
 */
#ifndef EXAMPLES_MAML_H
#define EXAMPLES_MAML_H

#include "common/job.h"
#include "common/reading.h"
#include "loft/data.h"
#include "loft/loft.h"

enum {
    MOST_LANES = 4096
};

#define DIVERGED "adapting diverged: lower --inner-lr or --test-steps"

typedef enum family {
    SINE,
    OMNIGLOT,
    OMNIGLOT_POOLED,
    MINI_IMAGENET,
    PHOTOS
} family;

typedef enum network {
    CONV4,
    CONV4_STRIDED,
    CONV3,
    RESNET8,
    RESNET12
} network;

typedef enum algorithm {
    MAML,
    FOMAML,
    ANIL,
    META_SGD,
    MAML_PLUS_PLUS,
    REPTILE,
    IMAML
} algorithm;

extern const char *const algorithm_names[], *const bn_names[], *const network_names[];

typedef struct settings {
    const char *preset;
    family family;
    int64_t ways, shots, queries, tasks, inner_steps, test_steps, iterations;
    double inner_lr, outer_lr, proximity, damping;
    int algorithm, bn; /* an algorithm and a loft_query_norm */
    int64_t size, channels;
    int network;
    bool fits_ways, fits_queries; /* they can be lowered to suit the data */
    int64_t test_tasks, seed, lanes;
    reading_settings reading;
    word_list data, test_data, support, query;
    const char *load;
    int64_t loaded_iterations; /* that the model of --load has been trained for */
    job_settings job;
    bool json, memory;
} settings;

static inline bool learns_rates(const settings *s) {
    return s->algorithm == META_SGD || s->algorithm == MAML_PLUS_PLUS;
}

static inline bool has_photos(const settings *s) {
    return s->family == MINI_IMAGENET || s->family == PHOTOS;
}

enum {
    SINE_PRESET = 0,
    PHOTOS_PRESET = 8
};

/* The size, channels and network that its family has unless flags give others. */
settings family_defaults(family which);

settings default_settings(int preset, int algorithm_number);

/* A refusal starts with `source`: the program, or the file that the words are from. */
void apply_flags(settings *s, int *preset, const char *source, int argc, char **argv);

settings read_settings(int argc, char **argv);

/* Those that a model's file stores, as the values of their flags; "" for one that has no use, and
 * for a published preset's own size, channels and network. */
enum {
    SETTINGS = 17
};

typedef struct setting_texts {
    char of[SETTINGS][32];
} setting_texts;

extern const char *const setting_names[SETTINGS];
setting_texts describe_settings(const settings *s);

/* Where tasks come from: some classes of a data set, or nothing for sine waves. */
typedef struct task_source {
    const loft_dataset *images;
    int64_t *classes;
    int64_t class_count;
} task_source;

/* The classes that a model has been trained on. Free `fingerprints`, which are sorted. */
typedef struct seen_classes {
    uint64_t *fingerprints;
    size_t count;
} seen_classes;

bool has_seen(const seen_classes *seen, const loft_dataset *images, int64_t class_number);
void add_seen(seen_classes *seen, const task_source *source);

/* As text, for free(), or null; and adding those of such a text, false if it is none. */
char *describe_seen(const seen_classes *seen);
bool parse_seen(seen_classes *seen, const char *text);

typedef struct experiment {
    settings settings;
    loft_device device; /* the default one, too */
    loft_module model;
    loft_meta meta;
    loft_dataset *images, *test_images;  /* of --data and --test-data, or null */
    task_source train, test, validation; /* the last has no classes unless a split gives them */
    seen_classes seen;
} experiment;

/* At the settings' size; null for no paths. */
loft_dataset *load_images(const settings *s, reading *r, const word_list *paths, bool unlabelled);

/* A small class has too few images for a task. Those that are dropped are named to `r` as one
 * fault, unless that is null. */
bool has_small_class(const settings *s, const task_source *source);
void drop_small_classes(const settings *s, reading *r, task_source *const *sources, int count);

/* Lowers the queries to what most of the data's classes can give. */
void fit_queries(settings *s, const loft_dataset *images);

/* Warns if test classes have the labels of training classes. */
void warn_of_shared_labels(const experiment *e);

/* Sets the images, the sources and the classes seen, of which none is tested on. Without a given
 * split or a model that has seen some of the classes, `key` picks one. */
void load_classes(experiment *e, reading *r, loft_key key);
void free_classes(experiment *e);

/* Gives the job the training images as a setting. */
void list_data(const experiment *e, job *j);

/* What a file lacks is "" or 0. */
typedef struct model_facts {
    setting_texts settings;
    int64_t iterations;
} model_facts;

/* Writing model.safetensors, and reading --load. */
void save_model(const experiment *e);
model_facts read_model_facts(const char *file);
void read_seen(seen_classes *seen, const char *file);
void load_model(const experiment *e);

/* Sets the model and the meta-learner, from --load or else from `key`. */
void make_learner(experiment *e, loft_key key);

/* The outer optimizer. Before each iteration, set_progress sets what changes over the run. */
loft_optim make_optimizer(const experiment *e);
void set_progress(const experiment *e, loft_optim outer, int64_t iteration);

loft_episode draw_task(const settings *s, const task_source *source, loft_key key);

/* Each returns [loss, accuracy in percent] on each task's queries, as [tasks, 2]. The accuracy
 * is NaN for logits that are not finite. Training also stores the meta-gradient. */
loft_tensor run_training_batch(const experiment *e, loft_key key);
loft_tensor run_test_batch(const experiment *e, loft_key key);

/* The mean accuracy on a few tasks of the validation classes, or else of the test classes. */
double validate(const experiment *e, loft_key key);

/* Gathers batch norm's running statistics from training tasks, if it keeps any. Fails if they are
 * not finite. */
void calibrate(const experiment *e, loft_key key);

/* The wave that `key` picks, at x. */
loft_tensor sine_wave(loft_key key, loft_tensor x);
loft_episode draw_sine_task(const settings *s, loft_key key);

/* A mean over tasks, and half of its 95% interval. */
typedef struct score {
    double mean, ci95;
} score;

/* Tests on unseen tasks. Fails if an output is not finite. */
score test(const experiment *e, loft_key key);

/* Prints the result. If `writes`, it also goes to result.json. */
void report(const settings *s, score tested, bool writes);

/* Adapts to --support, and prints a class for each image of --query. */
void predict(experiment *e, loft_key key);

/* Writes fit.svg: one wave, and the model before and after it adapts. */
void draw_sine_fit(const experiment *e, loft_key key);

#endif
