# One server for role-players, coding agents and an OCR pipeline:
#
#   vllm serve MODEL --served-model-name house talk rp ocr \
#       --additional-config '{"samplerkit": "examples/policy.yaml"}'

# A request that picks no preset may be an agent's that sends no tools, so it gets no DRY or XTC.
temperature: 0.8
min_p: 0.05
# In their place, for a request with tools or structured output.
for_tools: {temperature: 0.2, top_p: 0.95}

presets:
  talk: {preset: chat}
  # SillyTavern sends every slider, so only what is forced survives its zeros.
  rp:
    preset: creative
    banned_strings: [a testament to]
    force: {dry_multiplier: 0.8}
    limits: {temperature: [0, 1.5]}
  ocr:
    temperature: 0
    dry_multiplier: 0
    min_p: 0
    no_repeat_ngram_size: 30
    no_repeat_ngram_range: 90
    # So that empty cells may repeat, add the model's own ids of <td> and </td>:
    # no_repeat_ngram_exempt_ids: [128821, 128822]
    ignore_prompt: true

force: {loop_guard: true}
limits: {temperature: [0, 2], max_tokens: [1, 8192]}
