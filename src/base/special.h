/* Functions that the C library lacks, or gets wrong by more than a few units in the last
 * place. */
#pragma once

#include <stdint.h>

double fus_erf_inverse(double x);
/* The modified Bessel function of the first kind, of order 0. */
double fus_bessel_i0(double x);
/* lgamma, without its global variable. */
double fus_log_gamma(double x);
double fus_erf_complement(double x);
double fus_cube_root(double x);
/* x * 2^y. It is ldexp if y is whole. */
double fus_scale_by_power_of_two(double x, double y);
/* Modulo 2^64. */
uint64_t fus_wrapping_power(uint64_t x, uint64_t exponent);
