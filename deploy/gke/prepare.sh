#!/usr/bin/env bash
# Gives a GKE Standard cluster that has Workload Identity what the overlay needs. The buckets have to exist.
#   PROJECT=my-project CLUSTER=my-cluster LOCATION=us-central1-a SOURCES=my-sources OUTPUT=my-output LOGS=my-logs ./prepare.sh
set -euo pipefail
: "${PROJECT:?}" "${CLUSTER:?}" "${LOCATION:?}" "${SOURCES:?}" "${OUTPUT:?}" "${LOGS:?}"

pool() {
  gcloud container node-pools create "$@" --project "$PROJECT" --cluster "$CLUSTER" --location "$LOCATION" \
    --workload-metadata GKE_METADATA
}

# GKE's default nodes have less than one core for pods, which is too little for the code server.
pool servers --machine-type e2-standard-4 --disk-size 100 --num-nodes 1

# A node takes three Jobs: GKE keeps some of each node for itself, so 16 cores do not hold four Jobs of 4.
pool jobs --machine-type e2-standard-16 --disk-size 500 --enable-autoscaling --num-nodes 0 --min-nodes 0 --max-nodes 11

# It has no nodes until a Job asks for a GPU. GKE taints it, and installs the driver.
pool gpu --machine-type g2-standard-8 --disk-size 300 --enable-autoscaling --num-nodes 0 --min-nodes 0 --max-nodes 2 \
  --accelerator type=nvidia-l4,count=1,gpu-driver-version=latest

account() { echo "dj-$1@$PROJECT.iam.gserviceaccount.com"; }

for name in worker code-server webserver daemon; do
  gcloud iam service-accounts create "dj-$name" --project "$PROJECT"
done
for name in worker code-server webserver daemon; do
  gcloud iam service-accounts add-iam-policy-binding "$(account "$name")" --project "$PROJECT" \
    --role roles/iam.workloadIdentityUser --member "serviceAccount:$PROJECT.svc.id.goog[dj-assets/$name]"
done

grant() {
  gcloud storage buckets add-iam-policy-binding "gs://$2" --member "serviceAccount:$(account "$1")" --role "roles/storage.$3"
}

grant worker "$SOURCES" objectViewer
grant worker "$OUTPUT" objectUser
grant worker "$LOGS" objectUser
grant code-server "$SOURCES" objectViewer
grant code-server "$OUTPUT" objectViewer
grant webserver "$LOGS" objectViewer
# dagster-gcp asks whether the bucket exists, in each process that opens the compute logs.
for name in worker code-server webserver daemon; do
  grant "$name" "$LOGS" bucketViewer
done
