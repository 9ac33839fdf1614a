from setuptools import setup

setup(cffi_modules=["device_model/core/build.py:builder"])
