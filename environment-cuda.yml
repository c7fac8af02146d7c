# Every model on a GPU. PyPI has no CUDA build of DGL; conda-forge's is tied to this version of torch.
#   conda env create -f environment-cuda.yml && conda activate egt && pip install .
name: egt
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pytorch-gpu=2.3.1
  - dgl=2.3.*=cuda*
  - triton
  - cxx-compiler
  - pip
