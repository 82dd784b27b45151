# AutoRound brings packages that the tests do not use, so it lives in .env/auto-round.
name: bitwright-auto-round
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python =3.12
  - pip
  - pytorch-cpu =2.13
