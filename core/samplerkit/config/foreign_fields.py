"""Other programs' samplers that we lack."""

# Each with the values that leave it off. Empty values always do.
LACKING: dict[str, tuple[float, ...]] = {
    "skew": (0,),
    "rep_pen_slope": (0, 1),
    "rep_pen_decay": (0,),
    "repetition_decay": (0,),
    "encoder_rep_pen": (1,),
    "encoder_repetition_penalty": (1,),
    "penalty_alpha": (0,),
    "guidance_scale": (1,),
    "banned_strings_case_sensitive": (0,),
    "dry_max_ngram": (0, 12),
    "dry_max_occurrences": (0, 8),
    "dry_early_exit_match_len": (0, 8),
}
