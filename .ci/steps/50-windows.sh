# Windows, as far as wine stands for it, with the runtime's real DLL.
home=$work/windows/python
package=$home/Lib/site-packages/ort_cffi
unset LD_LIBRARY_PATH
# numpy needs Microsoft's C library, which comes with Python. The rest would ask for a screen.
export WINEDLLOVERRIDES='ucrtbase=n,b;winedbg.exe,mscoree,mshtml=d'
export WINEPREFIX=$work/windows/prefix WINEDEBUG=-all PYTHONUTF8=1
trap 'wineserver --kill || true' EXIT
# Under wine, Python cannot start with a file as its output.
windows() { wine "$@" </dev/null 2>&1 | cat; }

windows winecfg -v win10
# Wine lacks a function that this calls, and `platform` can do without it.
rm -f "$home/DLLs/_wmi.pyd"

# The package is that of the wheel, with the extension cross-compiled from the C made on Windows.
ours=$(wheel)
python3 -m zipfile --extract "$ours" "$home/Lib/site-packages"
rm -r "$package"/native/{bundled,_ffi.abi3.so}
windows "$home/python.exe" -c 'import build_ffi, sys; build_ffi.ffibuilder.emit_c_code(sys.argv[1])' \
  "$work/windows/_ffi.c"
x86_64-w64-mingw32-gcc -shared -I "$home/include" "$work/windows/_ffi.c" "$home/python3.dll" \
  -o "$package/native/_ffi.pyd"

# A process is slow to start under wine, so these are the tests of what differs between systems:
# paths and files, libraries, threads, clocks, processes and exit. WINDOWS_TESTS can name others.
chosen=(
  loading values cli authoring/test_compiler.py native/test_{exit,wheels}.py
  running/test_{run,control,pickling,profiling}.py serving/test_batcher_map.py
)
[[ ! -v WINDOWS_TESTS ]] || read -ra chosen <<<"$WINDOWS_TESTS"
cd "$work"
windows "$home/python.exe" "$root/examples/first_run.py"
# The tests of data frames need polars and pyarrow, which are not installed here.
windows "$home/python.exe" -m pytest -q -n 2 -p no:cacheprovider "${chosen[@]/#/Z:$root/tests/}" \
  --ignore "Z:$root/tests/tables"
