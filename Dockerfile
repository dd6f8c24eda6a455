FROM python:3.12-slim

COPY requirements/dev.txt /tmp/constraints.txt
COPY pyproject.toml hatch_build.py package.json package-lock.json README.md LICENSE /tmp/source/
COPY client /tmp/source/client
COPY kernels /tmp/source/kernels
COPY model_repository /tmp/source/model_repository
COPY server /tmp/source/server
# The kernels are compiled again only if the build had another Numba than the constraints name.
RUN pip install --no-cache-dir --constraint /tmp/constraints.txt /tmp/source \
    && python -m slidemeter_kernels \
    && rm -r /tmp/source /tmp/constraints.txt \
    && useradd --create-home --uid 1000 slidemeter \
    && install -d -o slidemeter -m 700 /data

USER slidemeter
VOLUME /data
ENTRYPOINT ["slidemeter"]
CMD ["serve", "--data", "/data"]
