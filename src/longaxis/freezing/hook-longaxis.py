from PyInstaller.utils.hooks import collect_data_files

datas = collect_data_files("longaxis", includes=["**/kernels.bin", "**/*.cu"])
