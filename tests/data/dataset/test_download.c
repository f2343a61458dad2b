/* scripts/get-omniglot, against a server of the test's own on the loopback interface. */
#include "data/writers.h"

#include <archive.h>
#include <archive_entry.h>
#include <arpa/inet.h>
#include <glob.h>
#include <pthread.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static int listener;

/* Answers each GET with the file of that name in "served". */
static void *serve(void *unused) {
    for (int peer; (peer = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0; close(peer)) {
        char request[1024] = "", path[80] = "served/";
        for (size_t got = 0; !strstr(request, "\r\n\r\n") && got + 1 < sizeof request;)
            if (read(peer, request + got++, 1) != 1)
                break;
        bool exists =
            sscanf(request, "GET /%60[a-z_.]", path + strlen(path)) == 1 && file_exists(path);
        size_t size = 0;
        const unsigned char *bytes = exists ? read_bytes(path, &size) : NULL;
        dprintf(peer, "HTTP/1.0 %s\r\nContent-Length: %zu\r\n\r\n",
                exists ? "200 OK" : "404 Not Found", size);
        send(peer, bytes, size, MSG_NOSIGNAL);
    }
    return unused;
}

static void write_drawings(const char *path, int count) {
    struct archive *zip = archive_write_new();
    struct archive_entry *entry = archive_entry_new();
    archive_write_set_format_zip(zip);
    archive_write_set_options(zip, "compression=store");
    ck_assert_int_eq(archive_write_open_filename(zip, path), ARCHIVE_OK);
    archive_entry_set_mode(entry, AE_IFREG | 0644);
    archive_entry_set_size(entry, 0);
    for (int i = 0; i < count; i++) {
        char name[32];
        snprintf(name, sizeof name, "a/%d_01.png", i);
        archive_entry_set_pathname(entry, name);
        archive_write_header(zip, entry);
    }
    archive_entry_free(entry);
    archive_write_free(zip);
}

/* The script must end with this status and text, and leave so many files. */
static void expect_outcome(int port, int status, const char *text, size_t files) {
    char command[1024];
    snprintf(
        command, sizeof command,
        "no_proxy=127.0.0.1 '%s/scripts/get-omniglot' 'my data' http://127.0.0.1:%d/ >log 2>&1",
        SOURCE_DIR, port);
    int ended = system(command);
    const char *log = text_of(fopen("log", "re"));
    ck_assert_msg(WEXITSTATUS(ended) == status && strstr(log, text), "%s", log);
    glob_t found;
    glob("my data/*[!.]", GLOB_PERIOD, NULL, &found);
    ck_assert_int_eq(found.gl_pathc, files);
    globfree(&found);
}

START_TEST(only_whole_archives_are_kept_and_none_is_fetched_twice) {
    enter_scratch_folder();
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    ck_assert(bind(listener, (struct sockaddr *)&address, sizeof address) == 0 &&
              listen(listener, 4) == 0 &&
              getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address}) ==
                  0);
    int port = ntohs(address.sin_port);
    pthread_t server;
    ck_assert_int_eq(pthread_create(&server, NULL, serve, NULL), 0);

    expect_outcome(port, 1, "404", 0);
    write_text("served/images_background.zip", "<html>Sign in to this network</html>");
    expect_outcome(port, 1, "images_background.zip: the download is not a whole archive", 0);
    write_drawings("served/images_background.zip", 19280);
    write_drawings("served/images_evaluation.zip", 20);
    expect_outcome(port, 1, "images_evaluation.zip: the download is not a whole archive", 1);
    unlink("served/images_background.zip");
    write_drawings("served/images_evaluation.zip", 13180);
    expect_outcome(port, 0, "Omniglot is in my data", 2);
    ck_assert_int_eq(system("cmp served/images_evaluation.zip 'my data/images_evaluation.zip'"), 0);

    shutdown(listener, SHUT_RDWR);
    pthread_join(server, NULL);
    close(listener);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, only_whole_archives_are_kept_and_none_is_fetched_twice);
}
