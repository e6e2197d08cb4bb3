/* Plans and attends on three threads. All scores are 0 and each value is its
 * position, so a causal row's output is half of its own position. */

#include "shards.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { RANKS = 3, LENGTH = 150, DIM = 8 };

typedef float Data[LENGTH][DIM];

static FlashmsaBuffer describe(Data data) {
  return (FlashmsaBuffer){
      data, FLASHMSA_F32, 4, {1, 1, LENGTH, DIM}, {0, 0, DIM, 1}};
}

static void check(int32_t status) {
  if (status != FLASHMSA_SUCCESS) {
    fprintf(stderr, "error: %s\n", flashmsaLastError());
    exit(1);
  }
}

static void call(FlashmsaWorkspaceSizeFn measure, FlashmsaLaunchFn launch,
                 const FlashmsaBuffer *buffers) {
  int64_t bytes = 0, unit = FLASHMSA_WORKSPACE_ALIGNMENT;
  check(measure(buffers, &bytes));
  void *workspace = aligned_alloc(unit, (bytes / unit + 1) * unit);
  check(launch(buffers, workspace, bytes, NULL));
  free(workspace);
}

static Data zeros, values[RANKS], outputs[RANKS];

static void *runRank(void *communicator) {
  int32_t rank = flashmsaCommunicatorRank(communicator);
  FlashmsaPlan *plan = NULL;
  check(flashmsaPlanCreate(communicator, NULL, LENGTH, LENGTH, 1, NULL, &plan));
  int64_t handle = (int64_t)plan;
  FlashmsaBuffer buffers[attend_buffer_count] = {
      {.data = &handle, .elementType = FLASHMSA_I64},
      describe(zeros),
      describe(zeros),
      describe(values[rank]),
      describe(outputs[rank])};
  call(attend_plan_workspace_size, attend_plan, buffers);
  call(attend_workspace_size, attend, buffers);
  flashmsaPlanDestroy(plan);
  flashmsaCommunicatorDestroy(communicator);
  return NULL;
}

int main(void) {
  for (int n = 0; n < RANKS * LENGTH; ++n)
    values[n / LENGTH][n % LENGTH][0] = (float)n;

  FlashmsaCommunicator *communicators[RANKS];
  pthread_t threads[RANKS];
  check(flashmsaCommunicatorsForThreads(RANKS, 60, communicators));
  for (int rank = 0; rank < RANKS; ++rank)
    pthread_create(&threads[rank], NULL, runRank, communicators[rank]);
  for (int rank = 0; rank < RANKS; ++rank)
    pthread_join(threads[rank], NULL);

  int right = 0;
  for (int n = 0; n < RANKS * LENGTH; ++n)
    right += fabs(outputs[n / LENGTH][n % LENGTH][0] - n / 2.0) < 1e-4;
  printf("%d rows are right\n", right);
  return 0;
}
