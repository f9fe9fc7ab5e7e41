from pydantic import Field

from paddock.settings.core import AbsolutePath, CoreSettings


class EngineSettings(CoreSettings):
    """Engines"""

    engines_file: AbsolutePath | None = Field(
        None, description="A JSON or YAML file that declares custom engines."
    )
    llamacpp_converter: AbsolutePath | None = Field(
        None,
        description="llama.cpp's `convert_hf_to_gguf.py`. "
        "Unset, it is looked for beside llama.cpp's programs and on `PATH`.",
    )
    llamacpp_image: str | None = Field(
        None,
        description="One of llama.cpp's `server` images, which have `/app/llama-server`. "
        "The `llamacpp` engine needs it on Kubernetes.",
    )
    llamacpp_prepare_image: str = Field(
        "paddock-llamacpp:0.3.0",
        description="The image built from `containers/llamacpp.Dockerfile`. "
        "It runs the `llamacpp` engine's prepare pods.",
    )
