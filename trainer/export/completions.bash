_ckpt-export_complete() {
  [[ $2 == -* ]] || return 0
  mapfile -t COMPREPLY < <(compgen -W "$(ckpt-export --help | grep -o -e '--[a-z-]*')" -- "$2")
}
complete -o default -F _ckpt-export_complete ckpt-export
