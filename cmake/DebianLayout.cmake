# Adapts the staged files to Debian, whose zsh does not look in /usr/share/zsh/site-functions.

set(share ${CPACK_TEMPORARY_DIRECTORY}/tools/usr/share)
file(RENAME ${share}/zsh/site-functions ${share}/zsh/vendor-completions)
execute_process(COMMAND gzip -9 --no-name --recursive ${share}/man COMMAND_ERROR_IS_FATAL ANY)
file(COPY ${share}/doc/ckpt/copyright
  DESTINATION ${CPACK_TEMPORARY_DIRECTORY}/library/usr/share/doc/libckpt-dev)
