# Builds a wheel for each platform, tries it as a user would, and drafts a release with all three.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 120
    env:
      MACOSX_DEPLOYMENT_TARGET: "14.0"
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: make wheel
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.os }}
          path: dist/*.whl
          if-no-files-found: error

  # On a machine that has never had the build's libraries, and whose own are older.
  smoke-test:
    needs: wheel
    if: ${{ !cancelled() }}  # one platform's failure leaves the others to be tried
    strategy:
      fail-fast: false
      matrix:
        python: ["3.10", "3.13"]
        built: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
        include:
          - { built: ubuntu-24.04, os: ubuntu-22.04 }
          - { built: ubuntu-24.04-arm, os: ubuntu-22.04-arm }
          - { built: macos-15, os: macos-15 }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/download-artifact@v4
        with:
          name: wheel-${{ matrix.built }}
      - run: python -m pip install --no-cache-dir ./*.whl
      - name: Take a Hub name to each format
        shell: python
        run: |
          import bitwright

          for name in ("gguf", "mlx", "compressed-tensors"):
              result = bitwright.quantize(
                  "HuggingFaceTB/SmolLM2-135M-Instruct", name, format=name, bpw=8, effort="fast", tokens=1024
              )
              print(result)
              assert result.kl < 0.5
      - run: bitwright inspect gguf

  draft:
    if: github.ref_type == 'tag'
    needs: smoke-test
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" ./*.whl --draft --verify-tag --repo "$GITHUB_REPOSITORY"
        env:
          GH_TOKEN: ${{ github.token }}
