"""What a request may use and what it did use: the only facts about a call that leave the agent.

`options` name what changes a rate. One that is absent is standard, or in a usage, as was asked.

    service_tier   in lower case: auto, default, standard, flex, scale, priority, fast, reserved...
    speed          fast (Anthropic)
    latency        optimized (Bedrock)
    region         Anthropic's inference_geo; other regions show in the host or the model's name
    cache_ttl      in a demand, the longest lifetime that it asks to write: 5m, 30m, 1h, 12h
    size, quality  of an image

`units` are totals for the whole request: in a demand, the most there can be. Some are shares of
the token counts, which a demand gives as `ANY_SHARE` when every token may be of that kind:

    input_audio_tokens, input_image_tokens, input_video_tokens
    output_audio_tokens, output_image_tokens, output_video_tokens
    cache_audio_read_tokens, cache_image_read_tokens, cache_video_read_tokens

The rest are billed apart from tokens, or by some models in place of them:

    web_searches, maps_searches, storage_searches (file search), code_executions (containers)
    input_characters (speech), input_audio_seconds (transcription), images
"""

from typing import Required, TypedDict

ANY_SHARE = 10**9


class Demand(TypedDict, total=False):
    """The most that one HTTP attempt can use, as far as the request itself shows."""

    provider: Required[str]  # whose API it speaks: openai, azure, anthropic, google, aws
    host: str  # where it goes, which decides whose prices apply
    model: Required[str]
    input_tokens: Required[int]  # a bound on the input that can be seen
    hidden_input: bool  # there is more, of unknown size: the context window bounds it
    output_limit: int  # per candidate; 0: makes no tokens; absent: the model's ceiling
    lowest_output_limit: int  # the lowest that is valid; absent: it cannot be lowered
    candidates: int
    passes: int  # model calls that the provider may make for it, each with that input and output
    options: dict[str, str]  # what changes the rate: service_tier, speed, region, cache_ttl
    units: dict[str, int]  # most of what is not billed as text, such as web_searches
    others: list["Demand"]  # work that the provider may do on other models
    unbounded: str  # the feature that leaves it with no worst case


class Usage(TypedDict, total=False):
    """What the provider says that a call used."""

    input_tokens: Required[int]  # cache reads and writes included
    output_tokens: Required[int]  # reasoning included
    reasoning_tokens: int
    cache_read_tokens: int
    cache_write_tokens: dict[str, int]  # by lifetime: 5m, 30m, 1h, 12h
    model: str  # the model that answered, where the reply names it
    options: dict[str, str]  # as served, where the reply says
    units: dict[str, int]
    others: list["Usage"]  # work billed apart, not included in the counts above
