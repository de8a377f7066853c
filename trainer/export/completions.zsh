#compdef ckpt-export
_arguments ${(u)$(ckpt-export --help | grep -o -e '--[a-z-]*')} '*: :_files'
