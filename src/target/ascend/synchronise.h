/* The flags between pipes, and the barriers within one. */
#pragma once

#include "target/ascend/program.h"

/* Slots that one pipe fills and another empties, in turn. Each slot has a flag each way, whose
 * event follows the slot's number, and all the tiles that travel together share them. */
typedef struct {
    ascend_pipe producer, consumer;
    int64_t slots;
    ascend_scalar slot;  /* The variable that names the one in use. */
    int64_t first_event; /* Rings between the same pipes take different events. */
} ascend_ring;

/* These append to the code. A ring is opened once, with every slot free. A round of it is claim,
 * the producer's work, hand over, the consumer's work, release. */
ascend_ring ascend_open_ring(ascend_program *program, const char *name, ascend_pipe producer,
                             ascend_pipe consumer, int64_t slots, int64_t first_event);
void ascend_claim(ascend_program *program, const ascend_ring *ring);
void ascend_hand_over(ascend_program *program, const ascend_ring *ring);
void ascend_release(ascend_program *program, const ascend_ring *ring);
void ascend_close_ring(ascend_program *program, const ascend_ring *ring);

/* A relay is a ring in global memory, between a cube and its vector cores. Each side has an end of
 * it, and a round at either is take, that side's work, give. */
typedef struct {
    ascend_pipe own, other;
    bool is_producer;
    int64_t first_event;
    ascend_scalar slot;
} ascend_relay_end;

enum { ASCEND_RELAY_SLOTS = 2 };

/* These append to the code. The end is given without its `slot`. */
ascend_relay_end ascend_open_relay(ascend_program *program, const char *name, ascend_relay_end end);
void ascend_take_slot(ascend_program *program, const ascend_relay_end *end);
void ascend_give_slot(ascend_program *program, const ascend_relay_end *end);
void ascend_close_relay(ascend_program *program, const ascend_relay_end *end);

/* Requires: tiles have their addresses, and a ring orders each use of a slot after the last.
 * Ensures:  a barrier stands between any two instructions of a pipe that could clash. */
void ascend_insert_barriers(ascend_program *program, const ascend_chip *chip);
