/*===- Cluster.h - Communicators and plans ------------------------*- C -*-===*\
 *
 * A compiled function takes either as a scalar of FLASHMSA_I64 that holds its
 * address. Each serves one call at a time, and all ranks must make their calls
 * in one order. Functions that return int32_t return a FlashmsaStatus.
 *
\*===----------------------------------------------------------------------===*/

#ifndef FLASHMSA_C_CLUSTER_H
#define FLASHMSA_C_CLUSTER_H

#include "flashmsa-c/Runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/** A group of ranks. Any kind serves buffers in any memory, by way of a copy if
 * it must. It waits for another rank for at most the `seconds` that it was made
 * with. After a FLASHMSA_COMMUNICATION_ERROR it stays unusable. */
typedef struct FlashmsaCommunicator FlashmsaCommunicator;

/** All ranks of MPI_COMM_WORLD call this, and those with one `color`, which is
 * not negative, form a group. Loads MPI, and initialises it if need be. */
int32_t flashmsaCommunicatorFromMpi(int32_t color, double seconds,
                                    FlashmsaCommunicator **communicator);

#define FLASHMSA_NCCL_ID_BYTES 128

/** One rank makes the id, and the caller takes it to the others. */
int32_t flashmsaNcclId(void *id);

/** Joins by NCCL, or on an AMD GPU by RCCL, with the current GPU. */
int32_t flashmsaCommunicatorFromNccl(const void *id, int32_t rank,
                                     int32_t ranks, double seconds,
                                     FlashmsaCommunicator **communicator);

/** Makes all `ranks` members of a group, for threads of this process. */
int32_t flashmsaCommunicatorsForThreads(int32_t ranks, double seconds,
                                        FlashmsaCommunicator **communicators);

/** Never empty, and never to or from the rank itself. Those between two ranks
 * pair up in order. */
typedef struct {
  void *data;
  int64_t bytes;
  int32_t peer;
  int32_t isSend;
} FlashmsaMessage;

/** The caller's own way to move host memory. Both functions return null, or the
 * cause of a failure. */
typedef struct {
  void *context;
  const char *(*start)(void *context, const FlashmsaMessage *messages,
                       int64_t count);
  /** Waits for all the messages that were started. */
  const char *(*finish)(void *context);
} FlashmsaTransport;

int32_t flashmsaCommunicatorFromTransport(const FlashmsaTransport *transport,
                                          int32_t rank, int32_t ranks,
                                          FlashmsaCommunicator **communicator);

/** Destroy its plans first. */
void flashmsaCommunicatorDestroy(FlashmsaCommunicator *communicator);

int32_t flashmsaCommunicatorRank(const FlashmsaCommunicator *communicator);
int32_t flashmsaCommunicatorSize(const FlashmsaCommunicator *communicator);

/** What this rank has moved so far, counts and plans included. */
typedef struct {
  int64_t bytesSent, bytesReceived, messagesSent;
} FlashmsaTraffic;

FlashmsaTraffic flashmsaCommunicatorTraffic(const FlashmsaCommunicator *);

/** The sparse collectives take vectors. A caller that flattens tensors sets a
 * hash of their shape, on which ranks must then agree. It starts as 0. */
void flashmsaCommunicatorSetShapeHash(FlashmsaCommunicator *communicator,
                                      int64_t hash);

/** Stands in for a collective, a flashmsaPlanCreate or a planning function that
 * failed on this rank before it sent a message. The others' calls then fail
 * with FLASHMSA_INVALID_ARGUMENT, and the group stays usable. */
int32_t flashmsaCommunicatorRefuse(FlashmsaCommunicator *communicator,
                                   void *stream);

/** Where the shards of a sequence lie, and what one mask needs moved. The
 * derived function `f_plan` fills it in, and must do so again when the contents
 * of a tensor that the mask depends on have changed: no call checks those. */
typedef struct FlashmsaPlan FlashmsaPlan;

/** All ranks call this, each with the lengths of its own shards. With
 * `balance`, queries may move from busy ranks to idle ones.
 *
 * Planning talks over `planning`, which may be null for `communicator`. With
 * another communicator of the same ranks it can run beside an attention. */
int32_t flashmsaPlanCreate(FlashmsaCommunicator *communicator,
                           FlashmsaCommunicator *planning, int64_t queries,
                           int64_t keys, int32_t balance, void *stream,
                           FlashmsaPlan **plan);

void flashmsaPlanDestroy(FlashmsaPlan *plan);

/** One rank's part in a plan. Rows move in whole blocks. */
typedef struct {
  /** The lengths of the whole sequence. */
  int64_t queries, keys;
  /** The live tiles of this rank's queries, and those that it computes. */
  int64_t ownTiles, assignedTiles;
  int64_t queriesSent, queriesReceived, keysSent, keysReceived;
} FlashmsaPlanSummary;

FlashmsaPlanSummary flashmsaPlanSummary(const FlashmsaPlan *plan);

#ifdef __cplusplus
}
#endif

#endif /* FLASHMSA_C_CLUSTER_H */
