# Builds libmodel.a, and a demo that uses it. A program links with: libmodel.a -lm -pthread
CFLAGS ?= -O2
OBJCOPY ?= objcopy

include settings.mk

# These overrule CFLAGS: the results depend on them, and objcopy needs machine code.
FLAGS = -std=c11 -ffp-contract=off -fno-fast-math -fno-lto -fPIC -pthread -Iruntime \
        -D_GNU_SOURCE -DFUS_WITHOUT_SLEEF $(filter -D%,$(ISA_FLAGS))

VECTOR_SOURCES = maps.c $(wildcard runtime/target/cpu/routines/*.c)
OBJECTS = $(SOURCES:%.c=objects/%.o)

all: libmodel.a demo

# Only the names in model.h stay visible, so a program may link several models, and Fusile too.
libmodel.a: $(OBJECTS)
	$(CC) -r -nostdlib -o objects/all.o $^
	$(OBJCOPY) --wildcard --keep-global-symbol='$(PREFIX)_*' objects/all.o
	$(AR) rcs $@ objects/all.o

demo: demo.c model.h libmodel.a
	$(CC) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -o $@ demo.c libmodel.a -lm -pthread

$(VECTOR_SOURCES:%.c=objects/%.o): FLAGS += $(ISA_FLAGS) -DFUS_ISA_NAME='"$(ISA)"' \
                                            -DFUS_ISA_SUFFIX=exported -DFUS_ISA_FLAGS='""'

objects/%.o: %.c Makefile settings.mk
	@mkdir -p $(@D)
	$(CC) $(CPPFLAGS) $(CFLAGS) $(FLAGS) -MMD -MP -c -o $@ $<

clean:
	rm -rf objects libmodel.a demo

.PHONY: all clean
-include $(OBJECTS:.o=.d)
