"""What is done to the deployment. Each scene ends with every process up and every run at rest."""
