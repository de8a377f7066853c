# For the demos: prints a command, and runs it.
show() {
  printf '\n$ %s\n' "$1"
  eval "$1"
}
