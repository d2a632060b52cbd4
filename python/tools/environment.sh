# Sourced at the root of the checkout. Sets $tools to an environment with the packages in requirements.txt, which it
# installs in your cache folder on first use.
pins=$PWD/python/tools/requirements.txt
tools=${XDG_CACHE_HOME:-$HOME/.cache}/tidings/python-tools-$(cksum <"$pins" | cut -d' ' -f1)
# Nothing is compiled at installation, so each module must be kept once it is imported.
unset PYTHONDONTWRITEBYTECODE
if [[ ! -e $tools/complete ]]; then
  python3 -m venv --clear "$tools"
  "$tools/bin/pip" install --quiet --disable-pip-version-check --no-compile --no-deps --requirement "$pins"
  touch "$tools/complete"
fi
