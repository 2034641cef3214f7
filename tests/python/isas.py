"""The instruction sets that this machine and build can run."""

import fusile


def usable_isas():
    for isa in ["generic", "avx2", "avx512", "avx512-emulated", "neon"]:
        try:
            fusile.load(b"", isa=isa)
        except fusile.Error as refusal:
            if "instruction set" not in str(refusal):
                yield isa
