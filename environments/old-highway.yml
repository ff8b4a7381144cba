# For `make check-wheel`: an older Highway, such as another package may have loaded before us.
channels: [conda-forge, nodefaults]
dependencies:
  - libhwy=1.2
