from karhutla_dq.cli.main import main

main()
