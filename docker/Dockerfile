# The context is the repository's root: docker build -f docker/Dockerfile .
FROM python:3.11-slim

WORKDIR /src
COPY LICENSE README.md constraints.txt pyproject.toml ./
COPY inbox_core inbox_core
COPY beat beat
COPY tasks tasks
RUN pip install --no-cache-dir -c constraints.txt . uvicorn

COPY docker/app /app
ENV PYTHONPATH=/app PYTHONUNBUFFERED=1

# Beat writes its schedule to the working directory, so that is the user's own. The code is root's.
RUN useradd --create-home --uid 10001 app
USER 10001
WORKDIR /home/app

CMD ["celery", "-A", "shop", "worker"]
