# EKS, with S3 through IAM roles for service accounts, and the AWS Load Balancer Controller.
# Replace the bucket, the account, the host and the certificate.
store:
  uri: s3://my-models/paddock
  region: us-east-1
image:
  registry: 111122223333.dkr.ecr.us-east-1.amazonaws.com
serviceAccounts:
  airflow: {eks.amazonaws.com/role-arn: "arn:aws:iam::111122223333:role/paddock-writer"}
  prepare: {eks.amazonaws.com/role-arn: "arn:aws:iam::111122223333:role/paddock-writer"}
  models: {eks.amazonaws.com/role-arn: "arn:aws:iam::111122223333:role/paddock-reader"}
# EKS has no default storage class. EFS lets every GPU node share one copy of the weights.
postgresql: {storageClass: gp3}
airflow: {storageClass: gp3}
modelCache: {accessMode: ReadWriteMany, storageClass: efs}
settings:
  # For when the GPU pool is at zero, and no node can tell. An L4 or an A10G.
  PADDOCK_GPU_MEMORY: 22.5
ingress:
  enabled: true
  host: paddock.example.com
  className: alb
  tls: external
  annotations:
    alb.ingress.kubernetes.io/scheme: internal
    alb.ingress.kubernetes.io/target-type: ip
    alb.ingress.kubernetes.io/healthcheck-path: /health
    alb.ingress.kubernetes.io/certificate-arn: "arn:aws:acm:us-east-1:111122223333:certificate/replace-me"
    # A request may wait ten minutes for its model to wake.
    alb.ingress.kubernetes.io/load-balancer-attributes: idle_timeout.timeout_seconds=900
