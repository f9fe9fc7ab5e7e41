# A GitHub Actions workflow. The runner needs the `paddock` command, and a way to the gateway.
name: Ship a model
on:
  workflow_dispatch:
    inputs:
      repo:
        description: The model, as org/name or s3://bucket/folder
        required: true
  # For several models, call this whole workflow from a matrix job, with `secrets: inherit`.
  # A matrix on `gate` alone would hand `promote` the id of whichever model finished last.
  workflow_call:
    inputs:
      repo: {type: string, required: true}

env:
  PADDOCK_URL: ${{ vars.PADDOCK_URL }}

jobs:
  gate:
    runs-on: self-hosted
    env:
      PADDOCK_TOKEN: ${{ secrets.PADDOCK_DEVELOPER_TOKEN }}
      REPO: ${{ inputs.repo }}
    outputs:
      id: ${{ steps.submit.outputs.id }}
    steps:
      - uses: actions/checkout@v4
      # With the key, a job that is run again finds its first submission.
      # The jobs of a matrix share the run's id, so the key has the repo too.
      - id: submit
        run: |
          paddock submit "$REPO" --tag "commit=$GITHUB_SHA" \
            --idempotency-key "$GITHUB_RUN_ID:$REPO" --json > record.json
          python3 -c 'import json; print("id=" + json.load(open("record.json"))["submission_id"])' \
            >> "$GITHUB_OUTPUT"
      - env:
          ID: ${{ steps.submit.outputs.id }}
        run: |
          paddock gate "$ID" --against production --conversations evaluation.csv \
            --rubric rubric.txt --judge big --format markdown >> "$GITHUB_STEP_SUMMARY"

  promote:
    needs: gate
    runs-on: self-hosted
    # Give this environment a required reviewer, and the admin's token.
    environment: production
    env:
      PADDOCK_TOKEN: ${{ secrets.PADDOCK_ADMIN_TOKEN }}
      ID: ${{ needs.gate.outputs.id }}
    steps:
      - run: paddock promote "$ID" --reason "The gate of run $GITHUB_RUN_ID"
