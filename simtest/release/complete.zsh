# complete.zsh SHELL LINE... types each line and a Tab into an interactive bash or
# zsh, and prints what the line has become.
zmodload zsh/zpty
case $1 in
bash) zpty shell bash --norc -i; zpty -w shell '. /usr/share/bash-completion/bash_completion' ;;
zsh) zpty shell zsh -f -i; zpty -w shell 'autoload compinit; compinit -D; bindkey -e' ;;
esac
for line in "${@:2}"; do
	# Typing ahead would meet the terminal's own editing, so wait for the prompt.
	zpty -w shell 'PS1="rea""dy>"'
	zpty -r shell screen '*ready>*'
	zpty -w shell "$line"$'\t\C-a'"printf '%s ' >>completed.$1 "$'\C-e'"; echo >>completed.$1; PS1=; echo do''ne"
	zpty -r shell screen '*done*'
done
cat completed.$1
