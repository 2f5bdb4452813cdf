from mmsa_utils.cli import main

main()
