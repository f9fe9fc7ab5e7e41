# The default request samples 8 replies of 64 tokens, which is meant for a GPU. This suits a CPU.
model_repo: HuggingFaceTB/SmolLM2-135M-Instruct
generation_params: {best_of: 1, max_input_tokens: 128, max_output_tokens: 16}
