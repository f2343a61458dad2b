/* loft-reweight: finding the labels that are wrong, and training in spite of them. */
#include "common/launch.h"
#include "reweight/settings.h"

int main(int argc, char **argv) {
    guard_standard_streams();
    settings s = read_settings(argc, argv);
    refuse_ranks();
    if (s.preset >= 0)
        return run_preset(s);
    return s.load ? run_prediction(&s) : run_own_data(&s);
}
