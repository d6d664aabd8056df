"""ExLlamaV2. Its sampler is Python up to `sample_basic`, which is C++ and does the rest."""

SAMPLER = "exllamav2.generator.sampler"
DYNAMIC = "exllamav2.generator.dynamic"
ISSUES = "https://github.com/turboderp-org/exllamav2/issues"
